//! Loops on a tape, whose backward passes should cost no more than in step with their length.

use anyhow::Result;
use packrnn::autograd::Score;
use packrnn::ndarray::Array2;
use packrnn::packed::{Arrangement, Packing};
use packrnn::{
    Attention, Bags, Cell, Embedding, EmbeddingBag, Loss, PackedSequence, Reduction, Rng, Rnn,
    Tape, Var,
};

/// Operations that a loop calls at each step on a value that is as long as the loop.
pub const OPERATIONS: [&str; 10] = [
    "embed",
    "embed_bags",
    "select_rows",
    "slice",
    "gather",
    "reshape",
    "time_step",
    "select",
    "attend",
    "rnn_step",
];
const WIDTH: usize = 32;

/// A tape that has called `operation` at each of `steps`, and its loss.
pub fn record(operation: &str, steps: usize) -> Result<(Tape, Var)> {
    let rng = &mut Rng::new(1);
    let table =
        EmbeddingBag::new(Embedding::builder(4 * steps, WIDTH).build(rng)?, Reduction::Sum)?;
    let attention = Attention::new(Score::Dot, WIDTH, WIDTH, rng)?;
    let rnn = Rnn::builder(Cell::Gru, WIDTH, WIDTH).weight_dropout(0.5).build(rng)?;
    let tape = Tape::training(rng);
    let x = tape.input(&Array2::<f32>::ones((steps, WIDTH)));
    let one_long = PackedSequence::new(x.clone(), Packing::from_lengths(&[steps])?)?;
    let many_short = PackedSequence::new(x.clone(), Packing::from_lengths(&vec![1; steps])?)?;
    let memory = tape.memory(&attention, &many_short)?;
    let (mut parts, mut state) = (Vec::new(), None);
    for step in 0..steps {
        let ids = Array2::from_shape_simple_fn((1, 4), || rng.below(4 * steps));
        parts.push(match operation {
            "embed" => tape.embed(table.embedding(), &ids)?,
            "embed_bags" => tape.embed_bags(&table, &Bags::rows(&ids)?, None)?,
            "select_rows" => tape.select_rows(&x, &[step])?,
            "slice" => tape.slice(&x, 0, step..=step)?,
            "gather" => tape.gather(&x, 0, &Array2::from_elem((1, WIDTH), step))?,
            "reshape" => tape.index(&tape.reshape(&x, &[steps, 2, WIDTH / 2])?, 0, step)?,
            "time_step" => tape.time_step(&one_long, step)?,
            "select" => tape.select(&many_short, &[step])?.into_data(),
            "attend" => {
                let query = tape.slice(&x, 0, step..=step)?;
                tape.attend(&attention, &memory.select(&[step])?, &query)?.context().clone()
            }
            _ => {
                let y = tape.rnn_step(&rnn, &tape.time_step(&one_long, step)?, state.as_ref())?;
                state = Some(y.state().clone());
                y.output().clone()
            }
        });
    }
    let loss = tape.loss(&tape.concatenate(&parts, 0)?, Loss::Sum)?;
    Ok((tape, loss))
}
