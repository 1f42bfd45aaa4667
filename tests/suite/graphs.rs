//! Random graphs, with values used several times and branches left unused, against finite differences.

use packrnn::autograd::GradientCheck;
use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::{
    Attention, Cell, Embedding, LayerNorm, Linear, Loss, PackedSequence, Param, Reduction, Result,
    Rng, Rnn, State, Tape, Var,
};
use proptest::prelude::*;

use crate::support::*;

const LENGTHS: [usize; 4] = [2, 0, 3, 1];
const KINDS: usize = 24;

struct Model {
    x: Param,
    square: Param,
    embedding: Embedding,
    linear: Linear,
    norm: LayerNorm,
    lstm: Rnn,
    attention: Attention,
}
packrnn::impl_module!(Model { x, square, embedding, linear, norm, lstm, attention });

/// One smooth operation from `[N, 4]` packs to another.
fn apply(
    kind: usize,
    tape: &Tape,
    model: &Model,
    a: &PackedSequence<Var>,
    b: &PackedSequence<Var>,
) -> Result<PackedSequence<Var>> {
    let spread = |tape: &Tape, rows: Var| tape.repeat(&rows, a.arrangement());
    match kind {
        0 => tape.add(a, b),
        1 => tape.sub(a, b),
        2 => tape.mul(a, b),
        3 => tape.exp(b).and_then(|positive| tape.div(a, &positive)),
        4 => tape.sigmoid(a).and_then(|positive| tape.log(&positive)),
        5 => tape.sigmoid(a).and_then(|positive| tape.sqrt(&positive)),
        6 => tape.softmax(a, 1),
        7 => tape.log_softmax(a, 1),
        8 => tape.matmul(a, &model.square),
        9 => tape.linear(&model.linear, a),
        10 => tape
            .add(a, &packrnn::ndarray::array![-3.0, 0.0, 3.0, 0.0])
            .and_then(|x| tape.layer_norm(&model.norm, &x)),
        11 => tape.concatenate([a, b], 1).and_then(|both| tape.slice(&both, 1, 2..6)),
        12 => tape.stack([a, b], 1).and_then(|both| tape.mean(&both, 1)),
        13 => {
            let (a, b) = (tape.reshape(a, &[6, 2, 2])?, tape.reshape(b, &[6, 2, 2])?);
            let product = tape.transpose(&b, 1, 2).and_then(|b| tape.matmul(&a, &b))?;
            tape.reshape(&product, &[6, 4])
        }
        14 => tape.reverse(a),
        15 => tape.softmax_over_time(a),
        16 => tape.pool(a, Reduction::Product).and_then(|rows| spread(tape, rows)),
        17 => tape.dropout(a, 0.3),
        18 => tape.locked_dropout(a, 0.3),
        19 => Ok(tape.rnn(&model.lstm, a, None)?.output().clone()),
        20 => {
            let state = State::new(vec![tape.first(b)?], vec![tape.last(b)?]);
            let cell = tape.rnn(&model.lstm, a, Some(&state))?.state().cell()[0].clone();
            spread(tape, cell)
        }
        21 => {
            let (x, state) = (tape.first(a)?, State::new(vec![tape.last(b)?], vec![tape.last(a)?]));
            let output = tape.rnn_step(&model.lstm, &x, Some(&state))?.output().clone();
            spread(tape, output)
        }
        22 => {
            let (memory, query) = (tape.memory(&model.attention, a)?, tape.last(b)?);
            let context = tape.attend(&model.attention, &memory, &query)?.context().clone();
            spread(tape, context)
        }
        _ => tape.linear(packrnn::LinearRef::new(model.embedding.weight(), None), a),
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn random_graphs_pass_finite_differences(
        seed: u64,
        nodes in prop::collection::vec((0..KINDS, 0..99usize, 0..99usize), 1..9),
        other in 0..99usize,
    ) {
        let rng = &mut Rng::new(seed);
        let mut model = Model {
            x: Param::uniform(&[6, 4], 1.0, rng)?,
            square: Param::uniform(&[4, 4], 0.5, rng)?,
            embedding: Embedding::builder(4, 4).dropout(0.2).build_from(random(&[4, 4], rng))?,
            linear: Linear::new(4, 4, rng)?,
            norm: LayerNorm::new(4)?,
            lstm: Rnn::builder(Cell::Lstm, 4, 4).weight_dropout(0.2).build(rng)?,
            attention: Attention::new(packrnn::autograd::Score::Additive, 4, 4, rng)?,
        };
        let packing = Packing::from_lengths(&LENGTHS)?;
        let ids = Ragged::new(packrnn::ndarray::array![0, 3, 3, 1, 0, 2], packing.clone())?;
        GradientCheck::new().elements(6).run(&mut model, |tape, model| {
            let mut values = vec![
                Ragged::new(Var::from(&model.x), packing.clone())?,
                tape.embed(&model.embedding, &ids)?,
            ];
            for &(kind, a, b) in &nodes {
                let value =
                    apply(kind, tape, model, &values[a % values.len()], &values[b % values.len()])?;
                values.push(tape.tanh(&value)?);
            }
            let first = tape.linear_cross_entropy(
                &model.linear,
                &values[values.len() - 1],
                &ids,
                Loss::Mean,
            )?;
            let second = tape.squared_error(&values[other % values.len()], &0.5, Loss::Mean)?;
            tape.add(&first, &second)
        })?;
    }
}
