//! The pairs of a corpus that a translator can learn from.

use super::Translator;
use super::model::Sentences;
use crate::Result;
use crate::error::ensure;
use crate::models::Run;
use crate::text::{Corpus, ParallelCorpus, Vocabulary};

pub(super) struct Pairs<'a> {
    pub corpus: &'a ParallelCorpus,
    starts: Vec<Starts>,
    /// The numbers of the corpus's other lines, rising.
    skipped: Vec<usize>,
}

/// Where the `<eos>` before each side lies among the corpus's ids. There may be millions of these, so
/// a side's end is not stored.
struct Starts {
    source: usize,
    target: usize,
}

impl<'a> Pairs<'a> {
    /// Skips those with an empty side, or with more than `most` tokens on one.
    pub fn new(
        name: &str,
        corpus: &'a ParallelCorpus,
        model: &Translator,
        most: usize,
        run: &mut Run,
    ) -> Result<Self> {
        let known = corpus.source().vocabulary() == model.source_vocabulary()
            && corpus.target().vocabulary() == model.target_vocabulary();
        ensure(known, format_args!("the {name} text"), "the model's vocabularies", "others")?;
        let (mut starts, mut skipped, mut empty) = (Vec::new(), Vec::new(), 0);
        let spans = corpus.source().spans().zip(corpus.target().spans());
        for (line, (source, target)) in spans.enumerate() {
            let lengths = [source.len() - 2, target.len() - 2];
            if lengths.iter().all(|length| (1..=most).contains(length)) {
                starts.push(Starts { source: source.start, target: target.start });
            } else {
                skipped.push(line);
                empty += usize::from(lengths.contains(&0));
            }
        }
        let long = skipped.len() - empty;
        let others =
            format!("{empty} with an empty side, and {long} with a side of over {most} tokens");
        ensure(!starts.is_empty(), format_args!("the {name} text"), "a usable pair", &others)?;
        if !skipped.is_empty() {
            run.note(format!("Using {} {name} pairs, and skipping {others}.", starts.len()));
        }
        Ok(Self { corpus, starts, skipped })
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// The tokens to predict in a pair.
    pub fn length(&self, pair: usize) -> usize {
        self.target(pair).len() - 1
    }

    pub fn lengths(&self) -> Vec<usize> {
        (0..self.count()).map(|pair| self.length(pair)).collect()
    }

    fn source(&self, pair: usize) -> &[u32] {
        let line = line_at(self.corpus.source(), self.starts[pair].source);
        &line[1..line.len() - 1]
    }

    /// It has an `<eos>` on either side.
    fn target(&self, pair: usize) -> &[u32] {
        line_at(self.corpus.target(), self.starts[pair].target)
    }

    /// The sources and the targets of some pairs.
    pub fn pack(&self, pairs: &[usize]) -> Result<(Sentences, Sentences)> {
        let sources = Sentences::from_slices(pairs.iter().map(|&pair| self.source(pair)))?;
        let targets = Sentences::from_slices(pairs.iter().map(|&pair| self.target(pair)))?;
        Ok((sources, targets))
    }

    /// Each pair's text on one side of the corpus.
    pub fn texts(&self, side: &Corpus) -> Result<Vec<String>> {
        let lines = side.texts()?.into_iter().enumerate();
        let used = lines.filter(|(line, _)| self.skipped.binary_search(line).is_err());
        Ok(used.map(|(_, text)| text).collect())
    }

    pub fn fingerprint(&self) -> String {
        let (source, target) = (self.corpus.source(), self.corpus.target());
        format!("{} into {}", source.fingerprint(), target.fingerprint())
    }
}

/// The ids from the `<eos>` at `start` to the next one, both included.
fn line_at(corpus: &Corpus, start: usize) -> &[u32] {
    let ids = &corpus.ids()[start..];
    let tokens = ids[1..].iter().take_while(|&&id| id != Vocabulary::END).count();
    &ids[..tokens + 2]
}
