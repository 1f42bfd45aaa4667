//! A tagger that reads characters: they are pooled into words, which a bidirectional LSTM tags.
//!
//! A word is a noun after "the", a verb before "it", and otherwise neither, whatever it spells.

use packrnn::ndarray::Array1;
use packrnn::{
    Cell, Embedding, Linear, Loss, Optimizer, PackedSequence, Reduction, Result, Rng, Rnn, Tape,
    Var,
};

struct Batch {
    characters: PackedSequence<Array1<u8>>,
    /// The number of each character's word, or -1 for a space.
    words: PackedSequence<Array1<i32>>,
    tags: PackedSequence<Array1<usize>>,
}

fn batch(size: usize, rng: &mut Rng) -> Result<Batch> {
    let lexicon = ["the", "it", "fish", "run", "saw", "duck", "light", "book", "park"];
    let mut texts = Vec::new();
    let mut numbers = Vec::new();
    let mut tags = Vec::new();
    for _ in 0..size {
        let words: Vec<_> =
            (0..2 + rng.below(12)).map(|_| lexicon[rng.below(lexicon.len())]).collect();
        let tag = |at: usize| match (words[..at].last(), words.get(at + 1)) {
            (Some(&"the"), _) => 1,
            (_, Some(&"it")) => 2,
            _ => 0,
        };
        let spans: Vec<_> =
            (0..).zip(&words).map(|(number, word)| vec![number; word.len()]).collect();
        texts.push(words.join(" "));
        numbers.push(spans.join(&-1));
        tags.push((0..words.len()).map(tag).collect::<Vec<_>>());
    }
    Ok(Batch {
        characters: PackedSequence::from_slices(texts)?,
        words: PackedSequence::from_slices(numbers)?,
        tags: PackedSequence::from_slices(tags)?,
    })
}

struct Tagger {
    characters: Embedding,
    rnn: Rnn,
    output: Linear,
}
packrnn::impl_module!(Tagger { characters, rnn, output });

impl Tagger {
    fn logits(&self, tape: &Tape, batch: &Batch) -> Result<PackedSequence<Var>> {
        let characters = tape.embed(&self.characters, &batch.characters)?;
        let words = tape.pool_words(&characters, &batch.words, Reduction::Max)?;
        let encoded = tape.rnn(&self.rnn, &words, None)?;
        tape.linear(&self.output, encoded.output())
    }
}

/// Returns the accuracy on new sentences.
pub(crate) fn train() -> Result<f32> {
    let mut rng = Rng::new(1);
    let mut model = Tagger {
        characters: Embedding::builder(256, 24).build(&mut rng)?,
        rnn: Rnn::builder(Cell::Lstm, 24, 32).bidirectional(true).build(&mut rng)?,
        output: Linear::new(64, 3, &mut rng)?,
    };
    let mut optimizer = Optimizer::lazy_adam(1e-2);
    for _ in 0..200 {
        let (batch, tape) = (batch(32, &mut rng)?, Tape::recording());
        let logits = model.logits(&tape, &batch)?;
        let loss = tape.cross_entropy(&logits, &batch.tags, Loss::Mean)?;
        optimizer.step(&mut model, &tape.backward(&loss)?)?;
    }
    let test = batch(500, &mut rng)?;
    let guesses = model.logits(&Tape::inference(), &test)?.data().value().argmax(1)?;
    let right = guesses.iter().zip(test.tags.data()).filter(|(guess, tag)| guess == tag).count();
    Ok(right as f32 / test.tags.tokens() as f32)
}

fn main() -> Result<()> {
    println!("held-out accuracy {:.1}%", 100.0 * train()?);
    Ok(())
}
