//! Texts held as ids.

use std::collections::HashMap;
use std::ops::Range;

use super::limits::MAX_VOCABULARY;
use super::reader::clean;
use super::subwords::Subwords;
use super::{TextReader, Unit, Vocabulary, VocabularyConfig};
use crate::error::ensure;
use crate::warn::warn;
use crate::{Error, Result};

const END: u32 = Vocabulary::END;
const DEFAULT_SUBWORDS: usize = 8000;

/// A text as ids of 4 bytes each, with its vocabulary.
#[derive(Clone, Debug, PartialEq)]
pub struct Corpus {
    ids: Vec<u32>,
    vocabulary: Vocabulary,
}

impl Corpus {
    /// Reads a text with a vocabulary that is known already.
    ///
    /// # Errors
    /// As [`CorpusBuilder::read`].
    pub fn read(text: TextReader, vocabulary: &Vocabulary) -> Result<Self> {
        let mut builder = CorpusBuilder::new(vocabulary);
        builder.read(text)?;
        builder.finish()
    }

    /// What the ids stand for.
    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    /// An `<eos>`, and then each line's ids and an `<eos>`.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The count of tokens to predict: every word, and each line's `<eos>`.
    pub fn tokens(&self) -> usize {
        self.ids.len() - 1
    }

    /// Each line's ids, with no `<eos>`.
    pub fn lines(&self) -> impl Iterator<Item = &[u32]> {
        self.spans().map(|span| &self.ids[span.start + 1..span.end - 1])
    }

    /// Where each line lies in the ids, with the `<eos>` on either side.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        let ends = (1..self.ids.len()).filter(|&at| self.ids[at] == END);
        ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end + 1))
    }

    /// Text that changes when the ids or what they stand for change. It is FNV-1a, by whole numbers.
    pub(crate) fn fingerprint(&self) -> String {
        let tokens = (0..self.vocabulary.size() as u32).filter_map(|id| self.vocabulary.token(id));
        let numbers = tokens
            .flat_map(|token| token.bytes().map(u32::from).chain([0]))
            .chain(self.ids.iter().copied());
        let hash = numbers.fold(0xcbf2_9ce4_8422_2325u64, |hash, number| {
            (hash ^ u64::from(number)).wrapping_mul(0x100_0000_01b3)
        });
        format!("{} tokens of {} kinds, hash {hash:016x}", self.tokens(), self.vocabulary.size())
    }
}

#[derive(Debug)]
enum Source {
    Known(Vocabulary),
    /// Every token gets an id as it comes, and the final ids replace those at the end.
    Learning(VocabularyConfig, HashMap<String, u32>),
}

/// Makes a [`Corpus`] in one pass over its text, so a pipe will do.
#[derive(Debug)]
pub struct CorpusBuilder {
    ids: Vec<u32>,
    source: Source,
}

impl CorpusBuilder {
    /// A builder that uses `vocabulary`.
    pub fn new(vocabulary: &Vocabulary) -> Self {
        Self { ids: vec![END], source: Source::Known(vocabulary.clone()) }
    }

    /// A builder that learns a vocabulary from its text. Commoner tokens get lower ids.
    pub fn learning(config: VocabularyConfig) -> Self {
        Self { ids: vec![END], source: Source::Learning(config, HashMap::new()) }
    }

    /// Adds all of a text. Its lines may have any length.
    ///
    /// # Errors
    /// If the text cannot be read, or has more than 2<sup>26</sup> different tokens.
    pub fn read(&mut self, mut text: TextReader) -> Result<()> {
        let unit = match &self.source {
            Source::Known(vocabulary) => vocabulary.unit(),
            Source::Learning(config, _) => config.unit,
        };
        while let Some(piece) = text.piece()? {
            self.push(unit.text_of(&piece), piece.ends_line)?;
        }
        Ok(())
    }

    /// Adds one line.
    pub fn push_line(&mut self, line: &str) -> Result<()> {
        self.push(&clean(line), true)
    }

    /// The ids start with an `<eos>` that ends no line.
    fn line_count(&self) -> usize {
        self.ids.iter().filter(|&&id| id == END).count() - 1
    }

    fn push(&mut self, text: &str, ends_line: bool) -> Result<()> {
        // A text has about one token for each byte at most. Room is doubled, as a vector does it.
        let doubled = 2 * self.ids.capacity();
        self.ids.try_reserve(text.len() + 2).map_err(|_| Error::memory::<u32>(&[doubled]))?;
        match &mut self.source {
            Source::Known(vocabulary) => vocabulary.encode_into(text, &mut self.ids)?,
            Source::Learning(config, seen) => {
                for token in config.unit.split(text) {
                    let next = seen.len() as u32 + 2;
                    self.ids.push(
                        seen.get(token)
                            .copied()
                            .unwrap_or_else(|| *seen.entry(token.into()).or_insert(next)),
                    );
                }
                ensure(
                    seen.len() < MAX_VOCABULARY,
                    "corpus",
                    format_args!("under {MAX_VOCABULARY} different tokens"),
                    "more",
                )?;
            }
        }
        if ends_line {
            self.ids.push(END);
        }
        Ok(())
    }

    /// The corpus.
    ///
    /// # Errors
    /// If the vocabulary's size is out of range, or subwords cannot be learnt.
    pub fn finish(self) -> Result<Corpus> {
        let Self { mut ids, source } = self;
        ids.shrink_to_fit();
        let (config, seen) = match source {
            Source::Known(vocabulary) => return Ok(Corpus { ids, vocabulary }),
            Source::Learning(config, seen) => (config, seen),
        };
        let size = config.max_size.unwrap_or(if config.unit == Unit::Subwords {
            DEFAULT_SUBWORDS
        } else {
            MAX_VOCABULARY
        });
        let most = if config.unit == Unit::Subwords { 1 << 20 } else { MAX_VOCABULARY };
        ensure(
            (3..=most).contains(&size),
            "the vocabulary's size",
            format_args!("3 to {most}"),
            size,
        )?;
        let mut tokens = vec![String::new(); seen.len() + 2];
        let mut counts = vec![0; seen.len() + 2];
        for (token, id) in seen {
            tokens[id as usize] = token;
        }
        if config.unit == Unit::Subwords {
            return learn_subwords(&ids, &tokens, size, config.min_count);
        }
        for &id in &ids {
            counts[id as usize] += 1;
        }
        let mut kept: Vec<_> = (2..tokens.len())
            .filter(|&id| counts[id] >= config.min_count && tokens[id] != "<unk>")
            .collect();
        kept.sort_by_key(|&id| std::cmp::Reverse(counts[id]));
        kept.truncate(size - 2);
        let mut renamed = vec![Vocabulary::UNKNOWN; tokens.len()];
        renamed[END as usize] = END;
        for (new, &old) in (END + 1..).zip(&kept) {
            renamed[old] = new;
        }
        for id in &mut ids {
            *id = renamed[*id as usize];
        }
        Ok(Corpus {
            ids,
            vocabulary: Vocabulary::new(
                config.unit,
                kept.into_iter().map(|id| std::mem::take(&mut tokens[id])),
            )?,
        })
    }
}

/// Learns subwords from a text that is held as ids of `words`, and encodes it again.
fn learn_subwords(ids: &[u32], words: &[String], size: usize, min_count: usize) -> Result<Corpus> {
    let pieces = || {
        ids[1..].split_inclusive(|&id| id == END).flat_map(|line| line.chunks(4096)).map(|piece| {
            let words: Vec<_> = piece
                .iter()
                .filter(|&&id| id != END)
                .map(|&id| words[id as usize].as_str())
                .collect();
            (words.join(" "), piece.ends_with(&[END]))
        })
    };
    let subwords = Subwords::learn(pieces().map(|(text, _)| text), size - 2, min_count)?;
    let vocabulary = Vocabulary::of_subwords(subwords)?;
    if vocabulary.size() > size {
        warn(format_args!(
            "the vocabulary has {} subwords and not {size}, since each of the text's characters \
             needs one",
            vocabulary.size()
        ));
    }
    let mut builder = CorpusBuilder::new(&vocabulary);
    for (text, ends_line) in pieces() {
        builder.push(&text, ends_line)?;
    }
    builder.finish()
}

/// Sentences and their translations, line by line.
#[derive(Clone, Debug, PartialEq)]
pub struct ParallelCorpus {
    source: Corpus,
    target: Corpus,
}

impl ParallelCorpus {
    /// Pairs two corpora.
    ///
    /// # Errors
    /// If their counts of lines differ.
    pub fn new(source: Corpus, target: Corpus) -> Result<Self> {
        let (sources, targets) = (source.spans().count(), target.spans().count());
        ensure(
            sources == targets,
            "parallel text",
            format_args!("{sources} target lines, one for each source line"),
            targets,
        )?;
        Ok(Self { source, target })
    }

    /// Reads a source and a target text, each through its builder.
    ///
    /// # Errors
    /// If their counts of lines differ, with both names and counts.
    pub fn read(texts: [TextReader; 2], builders: [CorpusBuilder; 2]) -> Result<Self> {
        let [source_text, target_text] = texts;
        let [mut source, mut target] = builders;
        let (source_name, target_name) =
            (source_text.name().to_owned(), target_text.name().to_owned());
        source.read(source_text)?;
        target.read(target_text)?;
        let (sources, targets) = (source.line_count(), target.line_count());
        if sources != targets {
            let reason =
                format!("has {targets} lines, but {} has {sources}", source_name.display());
            return Err(Error::format(&target_name, reason));
        }
        Self::new(source.finish()?, target.finish()?)
    }

    /// Reads one text whose lines are a source, a tab and a target.
    ///
    /// # Errors
    /// As [`TextReader::next_pair`].
    pub fn read_tab_separated(mut text: TextReader, builders: [CorpusBuilder; 2]) -> Result<Self> {
        let [mut source, mut target] = builders;
        while let Some([source_line, target_line]) = text.next_pair()? {
            source.push(&source_line, true)?;
            target.push(&target_line, true)?;
        }
        Self::new(source.finish()?, target.finish()?)
    }

    /// The sentences to translate.
    pub fn source(&self) -> &Corpus {
        &self.source
    }

    /// Their translations.
    pub fn target(&self) -> &Corpus {
        &self.target
    }
}
