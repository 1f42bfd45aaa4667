//! A two-sentence matcher: one bidirectional encoder reads both, as in InferSent.
//!
//! Each sentence names one of eight topics among filler words, and a pair matches if the topics do.

use packrnn::ndarray::Array1;
use packrnn::{Cell, Embedding, Linear, Loss, Optimizer, PackedSequence, Reduction};
use packrnn::{Result, Rng, Rnn, Tape, Var};

const TOPICS: usize = 8;
const WORDS: usize = 40;

type Sentences = PackedSequence<Array1<usize>>;

struct Matcher {
    embedding: Embedding,
    encoder: Rnn,
    hidden: Linear,
    output: Linear,
}
packrnn::impl_module!(Matcher { embedding, encoder, hidden, output });

impl Matcher {
    fn encode(&self, tape: &Tape, ids: &Sentences) -> Result<Var> {
        let encoded = tape.rnn(&self.encoder, &tape.embed(&self.embedding, ids)?, None)?;
        tape.pool(encoded.output(), Reduction::Max)
    }

    fn logits(&self, tape: &Tape, [first, second]: &[Sentences; 2]) -> Result<Var> {
        let (u, v) = (self.encode(tape, first)?, self.encode(tape, second)?);
        let (gap, product) = (tape.abs(&tape.sub(&u, &v)?)?, tape.mul(&u, &v)?);
        let features = tape.concatenate([&u, &v, &gap, &product], 1)?;
        tape.linear(&self.output, &tape.relu(&tape.linear(&self.hidden, &features)?)?)
    }
}

fn sentence(topic: usize, rng: &mut Rng) -> Vec<usize> {
    let mut words = vec![topic];
    words.extend((0..rng.below(12)).map(|_| TOPICS + rng.below(WORDS - TOPICS)));
    rng.shuffle(&mut words);
    words
}

fn batch(size: usize, rng: &mut Rng) -> Result<([Sentences; 2], Vec<usize>)> {
    let (mut first, mut second, mut labels) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..size {
        let topic = rng.below(TOPICS);
        let other = if rng.below(2) == 0 { topic } else { rng.below(TOPICS) };
        first.push(sentence(topic, rng));
        second.push(sentence(other, rng));
        labels.push(usize::from(topic == other));
    }
    Ok(([PackedSequence::from_slices(first)?, PackedSequence::from_slices(second)?], labels))
}

/// Returns the accuracy on new pairs.
pub(crate) fn train() -> Result<f32> {
    let rng = &mut Rng::new(1);
    let mut model = Matcher {
        embedding: Embedding::builder(WORDS, 16).build(rng)?,
        encoder: Rnn::builder(Cell::Lstm, 16, 16).bidirectional(true).build(rng)?,
        hidden: Linear::new(128, 32, rng)?,
        output: Linear::new(32, 2, rng)?,
    };
    let mut optimizer = Optimizer::adam(1e-2);
    for _ in 0..300 {
        let (pairs, labels) = batch(32, rng)?;
        let tape = Tape::recording();
        let loss = tape.cross_entropy(&model.logits(&tape, &pairs)?, &labels, Loss::Mean)?;
        optimizer.step(&mut model, &tape.backward(&loss)?)?;
    }
    let (pairs, labels) = batch(1000, rng)?;
    let guesses = model.logits(&Tape::inference(), &pairs)?.value().argmax(1)?;
    Ok(guesses.iter().zip(&labels).filter(|(guess, label)| guess == label).count() as f32 / 1000.0)
}

fn main() -> Result<()> {
    println!("held-out accuracy {:.1}%", 100.0 * train()?);
    Ok(())
}
