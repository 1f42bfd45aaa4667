//! Sentence pairs, from two files or from one with tabs.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use packrnn::text::{CorpusBuilder, ParallelCorpus, TextReader};

use super::flags::Input;

#[allow(clippy::large_enum_variant, reason = "a command has at most three")]
pub enum PairReader {
    Sides { texts: [TextReader<'static>; 2], paths: [PathBuf; 2], lines: usize },
    Tabs(TextReader<'static>),
}

impl PairReader {
    pub fn sides(input: &Input, source: &Path, target: &Path) -> Result<Self> {
        ensure!([source, target] != [Path::new("-"); 2], "only one side can be standard input");
        let texts = [input.open(source)?, input.open(target)?];
        Ok(Self::Sides { texts, paths: [source.into(), target.into()], lines: 0 })
    }

    pub fn into_corpus(self, builders: [CorpusBuilder; 2]) -> packrnn::Result<ParallelCorpus> {
        match self {
            Self::Sides { texts, .. } => ParallelCorpus::read(texts, builders),
            Self::Tabs(text) => ParallelCorpus::read_tab_separated(text, builders),
        }
    }

    /// All the pairs of a test set.
    pub fn into_test_set(mut self) -> Result<Vec<[String; 2]>> {
        let mut pairs = Vec::new();
        while let Some(pair) = self.next_pair()? {
            pairs.push(pair);
        }
        ensure!(!pairs.is_empty(), "the test set is empty");
        Ok(pairs)
    }

    pub fn next_pair(&mut self) -> Result<Option<[String; 2]>> {
        match self {
            Self::Tabs(text) => Ok(text.next_pair()?),
            Self::Sides { texts: [sources, targets], paths, lines } => {
                let (shorter, longer) =
                    match (sources.next().transpose()?, targets.next().transpose()?) {
                        (Some(source), Some(target)) => {
                            *lines += 1;
                            return Ok(Some([source, target]));
                        }
                        (None, None) => return Ok(None),
                        (None, Some(_)) => (&paths[0], &paths[1]),
                        (Some(_), None) => (&paths[1], &paths[0]),
                    };
                let all = *lines + 1 + sources.chain(targets).take_while(Result::is_ok).count();
                bail!(
                    "{}: has {lines} lines, but {} has {all}",
                    shorter.display(),
                    longer.display()
                )
            }
        }
    }

    pub fn has_pair_ready(&self) -> bool {
        match self {
            Self::Sides { texts, .. } => texts.iter().all(TextReader::has_line_ready),
            Self::Tabs(text) => text.has_line_ready(),
        }
    }
}
