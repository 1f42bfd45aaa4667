//! A part-of-speech tagger: a BiLSTM over each word's letters, another over the words, and a CRF.
//!
//! `tagger TRAIN DEV TEST` reads CoNLL-U files, gzipped or not, and learns their UPOS column. It scores
//! TEST with the weights that did best on DEV. Without arguments it learns a built-in sample.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use packrnn::ndarray::Array1;
use packrnn::text::{Batching, TextReader};
use packrnn::train::Schedule;
use packrnn::{
    CattedSequence, Cell, Crf, Embedding, Linear, Loss, Module, Optimizer, PackedSequence, Rng,
    Rnn, Tape, Var,
};

const EPOCHS: usize = 10;
/// The letters of a word that are read.
const LONGEST_WORD: usize = 24;

/// Each word with its tag.
type Sentence = Vec<(String, String)>;

pub(crate) fn read_conllu(mut reader: TextReader) -> Result<Vec<Sentence>> {
    let (mut sentences, mut line) = (vec![Sentence::new()], 0);
    while let Some(fields) = reader.next_fields()? {
        line += 1;
        match &fields[..] {
            [] => sentences.push(Sentence::new()),
            [first, ..] if first.starts_with('#') => {}
            // A range of words, or an empty node.
            [id, ..] if id.contains(['-', '.']) && fields.len() > 3 => {}
            [id, word, _, tag, ..] if id.parse::<usize>().is_ok() => {
                sentences.last_mut().expect("there is one").push((word.clone(), tag.clone()));
            }
            _ => bail!(
                "line {line} does not start with an id, a word, a lemma and a tag, between tabs"
            ),
        }
    }
    sentences.retain(|sentence| !sentence.is_empty());
    ensure!(!sentences.is_empty(), "it has no sentences");
    Ok(sentences)
}

/// The number of each item that occurs `least` times or more. They start from 1, and 0 is any other.
struct Numbers<T>(BTreeMap<T, usize>);

impl<T: Ord> Numbers<T> {
    fn new(items: impl Iterator<Item = T>, least: usize) -> Self {
        let mut counts = BTreeMap::new();
        items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
        Self(
            counts
                .into_iter()
                .filter(|(_, count)| *count >= least)
                .map(|(item, _)| item)
                .zip(1..)
                .collect(),
        )
    }

    fn of(&self, item: &T) -> usize {
        self.0.get(item).copied().unwrap_or(0)
    }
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
    fn new([words, letters, tags]: [usize; 3], rng: &mut Rng) -> Result<Self> {
        let table = packrnn::Param::uniform(&[words, 100], 0.1, rng)?;
        Ok(Self {
            words: Embedding::builder(words, 100).dropout(0.1).build_from(table.value().clone())?,
            letters: Embedding::builder(letters, 32).build(rng)?,
            spelling: Rnn::builder(Cell::Lstm, 32, 64).bidirectional(true).build(rng)?,
            context: Rnn::builder(Cell::Lstm, 100 + 128, 200).bidirectional(true).build(rng)?,
            output: Linear::new(400, tags, rng)?,
            crf: Crf::new(tags, rng)?,
        })
    }

    /// Each word's score for each tag, and its true tag.
    fn emissions(
        &self,
        tape: &Tape,
        batch: &[&Encoded],
    ) -> Result<(PackedSequence<Var>, PackedSequence<Array1<usize>>)> {
        // Every word of the batch is one sequence of letters, so their final states go word by word.
        let letters = PackedSequence::from_slices(batch.iter().flat_map(|own| &own.spellings))?;
        let spelt = tape.rnn(&self.spelling, &tape.embed(&self.letters, &letters)?, None)?;
        let words = tape.embed(
            &self.words,
            &CattedSequence::from_slices(batch.iter().map(|own| &own.words))?,
        )?;
        let features = words.try_map(|rows| tape.concatenate([rows, spelt.last()], 1))?;

        let features: PackedSequence<Var> = tape.convert(&tape.dropout(&features, 0.3)?)?;
        let encoded = tape.rnn(&self.context, &features, None)?;
        let emissions = tape.linear(&self.output, &tape.dropout(encoded.output(), 0.3)?)?;
        Ok((emissions, PackedSequence::from_slices(batch.iter().map(|own| &own.tags))?))
    }

    fn accuracy(&self, sentences: &[Encoded]) -> Result<f64> {
        let (mut right, mut all) = (0, 0);
        for batch in sentences.chunks(256) {
            let (emissions, tags) = self.emissions(&Tape::inference(), &Vec::from_iter(batch))?;
            let guesses = self.crf.decode(&emissions.value())?;
            // Tag 0 stands for those that training never saw, and no guess gets them right.
            right += guesses
                .data()
                .iter()
                .zip(tags.data())
                .filter(|&(guess, tag)| guess == tag && *tag != 0)
                .count();
            all += tags.tokens();
        }
        Ok(right as f64 / all as f64)
    }
}

/// Returns the accuracy on the test set, and the tokens of training in a second.
pub(crate) fn train(parts: &[Vec<Sentence>; 3]) -> Result<(f64, f64)> {
    let seen = || parts[0].iter().flatten();
    let words = Numbers::new(seen().map(|(word, _)| word.to_lowercase()), 2);
    let letters = Numbers::new(seen().flat_map(|(word, _)| word.chars()), 2);
    let tags = Numbers::new(seen().map(|(_, tag)| tag.clone()), 1);
    let spell =
        |word: &str| word.chars().take(LONGEST_WORD).map(|letter| letters.of(&letter)).collect();
    let encode = |sentence: &Sentence| Encoded {
        words: sentence.iter().map(|(word, _)| words.of(&word.to_lowercase())).collect(),
        spellings: sentence.iter().map(|(word, _)| spell(word)).collect(),
        tags: sentence.iter().map(|(_, tag)| tags.of(tag)).collect(),
    };
    let [train, dev, test] = parts.each_ref().map(|part| Vec::from_iter(part.iter().map(encode)));
    let lengths = Vec::from_iter(train.iter().map(|own| own.tags.len()));

    let mut rng = Rng::new(1);
    let mut model =
        Tagger::new([words.0.len() + 1, letters.0.len() + 1, tags.0.len() + 1], &mut rng)?;
    let (mut optimizer, schedule) = (Optimizer::lazy_adam(3e-3), Schedule::cosine(EPOCHS, 0.0));
    let (mut seconds, mut best) = (0.0, (0.0, model.weights()));
    for epoch in 0..EPOCHS {
        let start = Instant::now();
        optimizer.set_rate_factor(schedule.factor(epoch));
        for batch in Batching::sequences(32).shuffled(&lengths, &mut rng)? {
            let (tape, batch) =
                (Tape::training(&mut rng), Vec::from_iter(batch.iter().map(|&n| &train[n])));
            let (emissions, tags) = model.emissions(&tape, &batch)?;
            let loss = tape.crf_loss(&model.crf, &emissions, &tags, Loss::Mean)?;
            let mut gradients = tape.backward(&loss)?;
            gradients.clip_norm(5.0)?;
            optimizer.step(&mut model, &gradients)?;
        }
        seconds += start.elapsed().as_secs_f64();
        let accuracy = model.accuracy(&dev)?;
        eprintln!(
            "epoch {}: {:.2}% on the development set, after {seconds:.0} s",
            epoch + 1,
            100.0 * accuracy
        );
        if accuracy >= best.0 {
            best = (accuracy, model.weights());
        }
    }
    model.load_weights(&best.1)?;
    Ok((model.accuracy(&test)?, (EPOCHS * seen().count()) as f64 / seconds))
}

/// Made-up sentences in which only its place says whether a word is a noun or a verb.
pub(crate) fn sample() -> [Vec<Sentence>; 3] {
    let (either, mut rng) = (["fish", "run", "saw", "duck", "light", "book", "park"], Rng::new(2));
    let patterns =
        ["DET NOUN VERB", "PRON VERB DET NOUN", "DET NOUN NOUN VERB PRON", "VERB DET NOUN"];
    let mut sentence = || {
        let pattern = patterns[rng.below(patterns.len())];
        let word = |tag: &str| match tag {
            "DET" => ("the".into(), tag.into()),
            "PRON" => ("you".into(), tag.into()),
            _ => (either[rng.below(either.len())].into(), tag.into()),
        };
        pattern.split(' ').map(word).collect()
    };
    [128, 32, 32].map(|count| (0..count).map(|_| sentence()).collect())
}

fn main() -> Result<()> {
    let read = |path: &std::ffi::OsString| {
        read_conllu(TextReader::open(path)?).with_context(|| format!("reading {}", path.display()))
    };
    let parts = match &Vec::from_iter(std::env::args_os().skip(1))[..] {
        [] => sample(),
        [train, dev, test] => [read(train)?, read(dev)?, read(test)?],
        _ => bail!("usage: tagger TRAIN DEV TEST, with three CoNLL-U files"),
    };
    let (accuracy, speed) = train(&parts)?;
    println!(r#"{{"test_accuracy": {accuracy:.4}, "tokens_per_second": {speed:.0}}}"#);
    Ok(())
}
