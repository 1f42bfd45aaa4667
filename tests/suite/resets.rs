//! Resets against single steps whose state is multiplied by zero.

use packrnn::ndarray::Array1;
use packrnn::packed::{Arrangement, Packing};
use packrnn::{
    Cell, Direction, Module, PackedSequence, Result, Rng, Rnn, State, Tape, Var, Weights,
};

use crate::recurrence::random_pack;
use crate::scans::{BATCHES, assert_all_close, results};
use crate::support::*;

pub fn random_resets(lengths: &[usize], rng: &mut Rng) -> PackedSequence<Array1<bool>> {
    let flags = Array1::from_shape_simple_fn(lengths.iter().sum::<usize>(), || rng.below(5) < 2);
    PackedSequence::new(flags, Packing::from_lengths(lengths).unwrap()).unwrap()
}

/// One direction of an LSTM, step by step. It returns the output and both final states.
fn by_steps(
    tape: &Tape,
    lstm: &Rnn,
    x: &PackedSequence<Var>,
    resets: &PackedSequence<Array1<bool>>,
    direction: Direction,
    [h, c]: [&Var; 2],
) -> Result<Vec<Var>> {
    let resets = if direction == Direction::Forward { resets.clone() } else { resets.shift(-1)? };
    let kept = tape.unsqueeze(&resets.map(|flags| flags.mapv(|flag| f32::from(!flag)))?, 1)?;
    let (y, [h, c]) =
        tape.scan(&tape.concatenate([&kept, x], 1)?, direction, [h, c], |row, [h, c]| {
            let (kept, x) = (tape.slice(&row, 1, ..1)?, tape.slice(&row, 1, 1..)?);
            let state = State::new(vec![tape.mul(&h, &kept)?], vec![tape.mul(&c, &kept)?]);
            let next = tape.rnn_step(lstm, &x, Some(&state))?;
            Ok((next.output().clone(), [next.last().clone(), next.state().cell()[0].clone()]))
        })?;
    Ok(vec![y.into_data(), h, c])
}

fn in_one_call(
    tape: &Tape,
    rnn: &Rnn,
    x: &PackedSequence<Var>,
    resets: &PackedSequence<Array1<bool>>,
    state: &State<Var>,
) -> Result<Vec<Var>> {
    let y = tape.rnn_with_resets(rnn, x, resets, Some(state))?;
    let untracked = rnn.forward_with_resets(&x.value(), resets, Some(&state.value()))?;
    assert_eq!((untracked.output(), untracked.state()), (&y.output().value(), &y.state().value()));
    Ok(vec![y.output().data().clone(), y.last().clone(), y.state().cell()[0].clone()])
}

#[test]
fn either_direction_restarts_at_its_own_end_of_each_episode() -> Outcome {
    let rng = &mut Rng::new(1);
    for (cell, direction) in [
        (Cell::Lstm, Direction::Forward),
        (Cell::Lstm, Direction::Reverse),
        (Cell::LayerNormLstm, Direction::Forward),
    ] {
        let lstm = Rnn::builder(cell, 3, 6).build(rng)?;
        let rnn = lstm
            .config()
            .clone()
            .reverse(direction == Direction::Reverse)
            .build_from(&lstm.weights())?;
        for lengths in BATCHES.repeat(3) {
            let resets = random_resets(lengths, rng);
            let found = results(&rnn, lengths, |tape, x, state| {
                in_one_call(tape, &rnn, x, &resets, state)
            })?;
            let expected = results(&lstm, lengths, |tape, x, state| {
                by_steps(tape, &lstm, x, &resets, direction, [&state.hidden()[0], &state.cell()[0]])
            })?;
            assert_all_close((cell, direction, &resets), &found, &expected);
        }
    }
    Ok(())
}

#[test]
fn two_directions_are_each_direction_alone() -> Outcome {
    let rng = &mut Rng::new(1);
    let both = Rnn::builder(Cell::Lstm, 3, 4).bidirectional(true).build(rng)?;
    let half = |suffix: &str| {
        let own = |name: &str| {
            (format!("{name}_l0"), get(&both.weights(), &format!("{name}_l0{suffix}")))
        };
        Rnn::from_weights(
            Cell::Lstm,
            &Weights::from_iter(["weight_ih", "weight_hh", "bias_ih", "bias_hh"].map(own)),
        )
    };
    let (ahead, back) = (half("")?, half("_reverse")?);
    for lengths in [BATCHES[0]; 4] {
        let resets = random_resets(lengths, rng);
        let found =
            results(&both, lengths, |tape, x, state| in_one_call(tape, &both, x, &resets, state))?;
        let expected = results(&both, lengths, |tape, x, state| {
            let ([h_ahead, h_back], [c_ahead, c_back]) =
                (tape.chunk(&state.hidden()[0], 1)?, tape.chunk(&state.cell()[0], 1)?);
            let ahead =
                by_steps(tape, &ahead, x, &resets, Direction::Forward, [&h_ahead, &c_ahead])?;
            let back = by_steps(tape, &back, x, &resets, Direction::Reverse, [&h_back, &c_back])?;
            ahead.iter().zip(&back).map(|(a, b)| tape.concatenate([a, b], 1)).collect()
        })?;
        // The halves have parameters of their own, so only the results and the inputs' gradients compare.
        assert_all_close(&resets, &found[..6], &expected[..6]);
    }
    Ok(())
}

#[test]
fn flags_must_be_packed_as_the_input_is() -> Outcome {
    let rng = &mut Rng::new(1);
    let (rnn, x) = (Rnn::builder(Cell::Gru, 3, 4).build(rng)?, random_pack(&[1, 3], 3, rng));
    assert_refused(
        rnn.forward_with_resets(&x, &random_resets(&[3, 1], rng), None),
        &["resets", "lengths [3, 1]"],
    );
    let wide = x.in_packed_order(packrnn::ndarray::Array2::from_elem((4, 2), true))?;
    assert_refused(rnn.forward_with_resets(&x, &wide, None), &["resets", "[4, 2]"]);
    let all = x.in_packed_order(Array1::from_elem(4, true))?;
    assert_refused(
        rnn.forward_with_resets(&x, &all, Some(&rnn.zero_state(4)?)),
        &["initial state", "[2, 4]"],
    );
    Ok(())
}
