//! A sentence classifier: a bidirectional GRU with attention pooling, in forward code only.
//!
//! Every sentence holds the words 0 and 1 once, and its class is which of them comes first.

use packrnn::ndarray::Array1;
use packrnn::{Cell, Embedding, Linear, Loss, Optimizer, PackedSequence, Param, Reduction};
use packrnn::{Result, Rng, Rnn, Tape, Var};

const WORDS: usize = 50;
pub(crate) type Batch = (PackedSequence<Array1<usize>>, Vec<usize>);

pub(crate) struct Classifier {
    embedding: Embedding,
    rnn: Rnn,
    query: Param,
    output: Linear,
}
packrnn::impl_module!(Classifier { embedding, rnn, query, output });

impl Classifier {
    pub(crate) fn new(hidden: usize, rng: &mut Rng) -> Result<Self> {
        Ok(Self {
            embedding: Embedding::builder(WORDS, hidden).build(rng)?,
            rnn: Rnn::builder(Cell::Gru, hidden, hidden).bidirectional(true).build(rng)?,
            query: Param::uniform(&[2 * hidden, 1], 0.1, rng)?,
            output: Linear::new(2 * hidden, 2, rng)?,
        })
    }

    fn logits(&self, tape: &Tape, ids: &PackedSequence<Array1<usize>>) -> Result<Var> {
        let encoded = tape.rnn(&self.rnn, &tape.embed(&self.embedding, ids)?, None)?;
        let scores = tape.matmul(&tape.tanh(encoded.output())?, &self.query)?;
        let weighted = tape.mul(encoded.output(), &tape.softmax_over_time(&scores)?)?;
        tape.linear(&self.output, &tape.pool(&weighted, Reduction::Sum)?)
    }

    /// Takes one step, and returns the loss before it.
    pub(crate) fn learn(
        &mut self,
        optimizer: &mut Optimizer,
        (ids, labels): &Batch,
    ) -> Result<f32> {
        let tape = Tape::recording();
        let logits = self.logits(&tape, ids)?;
        let loss = tape.cross_entropy(&logits, labels, Loss::Mean)?;
        optimizer.step(self, &tape.backward(&loss)?)?;
        loss.item()
    }
}

pub(crate) fn batch(size: usize, rng: &mut Rng) -> Result<Batch> {
    let (mut sentences, mut labels) = (Vec::new(), Vec::new());
    for _ in 0..size {
        let mut words = vec![0, 1];
        words.extend((0..3 + rng.below(30)).map(|_| 2 + rng.below(WORDS - 2)));
        rng.shuffle(&mut words);
        labels.extend(words.iter().find(|&&word| word < 2));
        sentences.push(words);
    }
    Ok((PackedSequence::from_slices(sentences)?, labels))
}

/// Returns the accuracy on new sentences.
pub(crate) fn train() -> Result<f32> {
    let mut rng = Rng::new(1);
    let (mut model, mut optimizer) = (Classifier::new(128, &mut rng)?, Optimizer::adam(2e-3));
    for _ in 0..150 {
        model.learn(&mut optimizer, &batch(32, &mut rng)?)?;
    }
    let (ids, labels) = batch(1000, &mut rng)?;
    let guesses = model.logits(&Tape::inference(), &ids)?.value().argmax(1)?;
    Ok(guesses.iter().zip(&labels).filter(|(guess, label)| guess == label).count() as f32 / 1000.0)
}

fn main() -> Result<()> {
    println!("held-out accuracy {:.1}%", 100.0 * train()?);
    Ok(())
}
