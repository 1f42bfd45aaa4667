//! A part-of-speech tagger: a BiLSTM over each word's letters, another over the words, and a CRF.
//!
//! `tagger TRAIN DEV TEST` reads CoNLL-U files, gzipped or not, and learns their UPOS column. It scores
//! TEST with the weights that did best on DEV. Without arguments it learns a built-in sample.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use packrnn::{CattedSequence, Cell, Crf, Embedding, Linear, Loss, Module, Optimizer, Param};
use packrnn::{PackedSequence, Rng, Rnn, Tape, Var, text::TextReader, train::Schedule};

const EPOCHS: usize = 10;

/// Each word with its tag.
type Sentence = Vec<(String, String)>;

pub(crate) fn read_conllu(mut reader: TextReader) -> Result<Vec<Sentence>> {
    let (mut sentences, mut sentence, mut line) = (Vec::new(), Sentence::new(), 0);
    while let Some(fields) = reader.next_fields()? {
        line += 1;
        match &fields[..] {
            [] => sentences.push(std::mem::take(&mut sentence)),
            [comment, ..] if comment.starts_with('#') => {}
            // A range of words, or an empty node.
            [id, _, _, _, ..] if id.contains(['-', '.']) => {}
            [_, word, _, tag, ..] => sentence.push((word.clone(), tag.clone())),
            _ => bail!("line {line} lacks an id, a word, a lemma and a tag, with tabs between"),
        }
    }
    sentences.push(sentence);
    sentences.retain(|sentence| !sentence.is_empty());
    ensure!(!sentences.is_empty(), "it has no sentences");
    Ok(sentences)
}

/// Numbers the items that occur `least` times or more, from 1. That leaves 0 for all others.
fn numbered<T: Ord>(items: impl Iterator<Item = T>, least: usize) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    counts.retain(|_, count| *count >= least);
    counts.into_keys().zip(1..).collect()
}

/// A sentence in numbers.
struct Encoded {
    words: Vec<usize>,
    spellings: Vec<Vec<usize>>,
    tags: Vec<usize>,
}

struct Tagger {
    words: Embedding,
    letters: Embedding,
    spelling: Rnn,
    context: Rnn,
    output: Linear,
    crf: Crf,
}
packrnn::impl_module!(Tagger { words, letters, spelling, context, output, crf });

impl Tagger {
    fn new(words: usize, letters: usize, tags: usize, rng: &mut Rng) -> Result<Self> {
        let small = Param::uniform(&[words, 100], 0.1, rng)?;
        Ok(Self {
            words: Embedding::builder(words, 100).dropout(0.1).build_from(small.value().clone())?,
            letters: Embedding::builder(letters, 32).build(rng)?,
            spelling: Rnn::builder(Cell::Lstm, 32, 64).bidirectional(true).build(rng)?,
            context: Rnn::builder(Cell::Lstm, 100 + 128, 200).bidirectional(true).build(rng)?,
            output: Linear::new(400, tags, rng)?,
            crf: Crf::new(tags, rng)?,
        })
    }

    /// Each word's score for each tag.
    fn emissions(&self, tape: &Tape, batch: &[Encoded]) -> Result<PackedSequence<Var>> {
        // Every word of the batch is one sequence of letters, so their final states go word by word.
        let letters = PackedSequence::from_slices(batch.iter().flat_map(|own| &own.spellings))?;
        let spelt = tape.rnn(&self.spelling, &tape.embed(&self.letters, &letters)?, None)?;
        let words = CattedSequence::from_slices(batch.iter().map(|own| &own.words))?;
        let words = tape.embed(&self.words, &words)?;
        let features = words.try_map(|rows| tape.concatenate([rows, spelt.last()], 1))?;
        let features: PackedSequence<Var> = tape.convert(&tape.dropout(&features, 0.3)?)?;
        let encoded = tape.rnn(&self.context, &features, None)?;
        Ok(tape.linear(&self.output, &tape.dropout(encoded.output(), 0.3)?)?)
    }

    fn accuracy(&self, sentences: &[Encoded]) -> Result<f64> {
        let (mut right, mut all) = (0, 0);
        for batch in sentences.chunks(256) {
            let guesses = self.crf.decode(&self.emissions(&Tape::inference(), batch)?.value())?;
            let tags = batch.iter().flat_map(|own| &own.tags);
            for (guess, &tag) in guesses.to_arrays()?.into_iter().flatten().zip(tags) {
                // Tag 0 stands for those that training never saw, and no guess gets them right.
                (right, all) = (right + u32::from(guess == tag && tag != 0), all + 1);
            }
        }
        Ok(f64::from(right) / f64::from(all))
    }
}

/// Returns the accuracy on the test set, and the tokens of training in a second.
pub(crate) fn train(parts: &[Vec<Sentence>; 3]) -> Result<(f64, f64)> {
    let seen = || parts[0].iter().flatten();
    let words = numbered(seen().map(|(word, _)| word.to_lowercase()), 2);
    let letters = numbered(seen().flat_map(|(word, _)| word.chars()), 2);
    let tags = numbered(seen().map(|(_, tag)| tag), 1);
    let number = |known: Option<&usize>| known.copied().unwrap_or(0);
    let spell = |word: &str| word.chars().take(24).map(|own| number(letters.get(&own))).collect();
    let encode = |sentence: &Sentence| Encoded {
        words: sentence.iter().map(|(word, _)| number(words.get(&word.to_lowercase()))).collect(),
        spellings: sentence.iter().map(|(word, _)| spell(word)).collect(),
        tags: sentence.iter().map(|(_, tag)| number(tags.get(tag))).collect(),
    };
    let [mut train, dev, test] = parts.each_ref().map(|own| Vec::from_iter(own.iter().map(encode)));

    let mut rng = Rng::new(1);
    let mut model = Tagger::new(words.len() + 1, letters.len() + 1, tags.len() + 1, &mut rng)?;
    let (mut optimizer, schedule) = (Optimizer::lazy_adam(3e-3), Schedule::cosine(EPOCHS, 0.0));
    let (mut seconds, mut best_accuracy, mut best_weights) = (0.0, 0.0, model.weights());
    for epoch in 1..=EPOCHS {
        let start = Instant::now();
        optimizer.set_rate_factor(schedule.factor(epoch - 1));
        rng.shuffle(&mut train);
        for batch in train.chunks(32) {
            let tape = Tape::training(&mut rng);
            let emissions = model.emissions(&tape, batch)?;
            let tags = PackedSequence::from_slices(batch.iter().map(|own| &own.tags))?;
            let loss = tape.crf_loss(&model.crf, &emissions, &tags, Loss::Mean)?;
            let mut gradients = tape.backward(&loss)?;
            gradients.clip_norm(5.0)?;
            optimizer.step(&mut model, &gradients)?;
        }
        seconds += start.elapsed().as_secs_f64();
        let accuracy = model.accuracy(&dev)?;
        eprintln!("epoch {epoch}: {accuracy:.4} on the development set, after {seconds:.0} s");
        if accuracy >= best_accuracy {
            (best_accuracy, best_weights) = (accuracy, model.weights());
        }
    }
    model.load_weights(&best_weights)?;
    Ok((model.accuracy(&test)?, (EPOCHS * seen().count()) as f64 / seconds))
}

/// Made-up sentences, in which only its place says whether a word is a noun or a verb.
pub(crate) fn sample() -> [Vec<Sentence>; 3] {
    let (either, mut rng) = (["fish", "run", "saw", "duck", "light", "book", "park"], Rng::new(2));
    let patterns = ["DET NOUN VERB", "VERB DET NOUN NOUN", "DET NOUN NOUN VERB DET NOUN"];
    let mut token = |tag: &str| {
        let word = if tag == "DET" { "the" } else { either[rng.below(either.len())] };
        (word.to_owned(), tag.to_owned())
    };
    let mut sentence = |number: usize| patterns[number % 3].split(' ').map(&mut token).collect();
    [128, 32, 32].map(|count| (0..count).map(&mut sentence).collect())
}

fn main() -> Result<()> {
    let read = |path: &std::ffi::OsString| {
        read_conllu(TextReader::open(path)?).with_context(|| format!("reading {}", path.display()))
    };
    let (accuracy, speed) = match &Vec::from_iter(std::env::args_os().skip(1))[..] {
        [] => train(&sample())?,
        [known, dev, test] => train(&[read(known)?, read(dev)?, read(test)?])?,
        _ => bail!("usage: tagger TRAIN DEV TEST, with three CoNLL-U files"),
    };
    println!(r#"{{"test_accuracy": {accuracy:.4}, "tokens_per_second": {speed:.0}}}"#);
    Ok(())
}
