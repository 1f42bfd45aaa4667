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

/// Where each side starts among the corpus's ids. There may be millions of these, so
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
        let lines = corpus.source().ids.lines().zip(corpus.target().ids.lines());
        for (line, (source, target)) in lines.enumerate() {
            let lengths = [source.tokens, target.tokens];
            if lengths.iter().all(|length| (1..=most).contains(length)) {
                starts.push(Starts { source: source.place, target: target.place });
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
        self.corpus.target().ids.line_at(self.starts[pair].target).count() + 1
    }

    pub fn lengths(&self) -> Vec<usize> {
        (0..self.count()).map(|pair| self.length(pair)).collect()
    }

    fn source(&self, pair: usize) -> Vec<u32> {
        self.corpus.source().ids.line_at(self.starts[pair].source).collect()
    }

    /// It has an `<eos>` on either side.
    fn target(&self, pair: usize) -> Vec<u32> {
        let tokens = self.corpus.target().ids.line_at(self.starts[pair].target);
        [Vocabulary::END].into_iter().chain(tokens).chain([Vocabulary::END]).collect()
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
