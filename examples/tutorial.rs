//! The program of `docs/tutorial.md`: from a padded batch to a trained, saved and served model.

use std::path::Path;

use packrnn::ndarray::{Array1, array};
use packrnn::serve::{Rows, Streams};
use packrnn::{Cell, Device, Embedding, Layout, Linear, Loss, Module, Optimizer, PackedSequence};
use packrnn::{Precision, Result, Rng, Rnn, Tape, Weights, pack_padded};

const PAD: usize = 0;
const NOT: usize = 1;
const VERY: usize = 2;
const GOOD: usize = 3;
const BAD: usize = 4;

fn phrases() -> Result<PackedSequence<Array1<usize>>> {
    let batch_first = array![
        [GOOD, PAD, PAD], // [4 phrases, 3 steps]
        [NOT, GOOD, PAD],
        [NOT, VERY, BAD],
        [VERY, BAD, PAD],
    ];
    let lengths = [1, 2, 3, 2];
    let pack = pack_padded(&batch_first, &lengths, Layout::BatchFirst)?;

    let time_major = batch_first.t(); // [3 steps, 4 phrases]
    assert_eq!(pack_padded(&time_major, &lengths, Layout::TimeMajor)?, pack);

    assert_eq!(pack.tokens(), 8);
    assert_eq!(pack.batch_sizes(), [4, 3, 1]);
    Ok(pack)
}

struct Model {
    embedding: Embedding,
    lstm: Rnn,
    output: Linear,
}
packrnn::impl_module!(Model { embedding, lstm, output });

fn new_model(rng: &mut Rng) -> Result<Model> {
    Ok(Model {
        embedding: Embedding::builder(5, 16).build(rng)?,
        lstm: Rnn::builder(Cell::Lstm, 16, 32).build(rng)?,
        output: Linear::new(32, 2, rng)?,
    })
}

/// Learns the four phrases, and writes the weights to `path`.
pub fn train_and_save(path: &Path) -> Result<()> {
    let rng = &mut Rng::new(1);
    let mut model = new_model(rng)?;
    let mut optimizer = Optimizer::adam(0.01);
    let (ids, is_praise) = (phrases()?, [1, 0, 1, 0]);

    for _ in 0..100 {
        let tape = Tape::training(rng);
        let words = tape.embed(&model.embedding, &ids)?; // [8 tokens, 16]
        let encoded = tape.rnn(&model.lstm, &words, None)?;
        let logits = tape.linear(&model.output, encoded.last())?; // [4 phrases, 2]
        let loss = tape.cross_entropy(&logits, &is_praise, Loss::Mean)?;
        let gradients = tape.backward(&loss)?;
        optimizer.step(&mut model, &gradients)?;
    }
    model.weights().write(path)
}

/// Returns the chance that each of two clients has sent praise.
pub fn load_and_serve(path: &Path) -> Result<[f32; 2]> {
    let mut model = new_model(&mut Rng::new(1))?;
    model.load_weights(&Weights::read(path)?)?;
    model.set_device(&Device::cpu().with_precision(Precision::Int8)?)?;

    let (mut streams, mut rows) = (Streams::new(&model.lstm)?, Rows::new());
    let (first, second) = (streams.join()?, streams.join()?);

    // The first client sends "not very", and the second sends "very".
    rows.embed(&model.embedding, &[NOT, VERY, VERY])?;
    streams.advance(&[(first, 2), (second, 1)], &mut rows)?;

    // Later, both send "bad".
    rows.embed(&model.embedding, &[BAD, BAD])?;
    streams.advance(&[(first, 1), (second, 1)], &mut rows)?;
    rows.linear(&model.output)?;
    rows.softmax(); // [2 tokens, 2 classes]
    Ok([rows.view()[[0, 1]], rows.view()[[1, 1]]])
}

fn main() -> Result<()> {
    let path = Path::new("tutorial.safetensors");
    train_and_save(path)?;
    let [first, second] = load_and_serve(path)?;
    println!("Chance of praise: {first:.2} for \"not very bad\", {second:.2} for \"very bad\"");
    Ok(())
}
