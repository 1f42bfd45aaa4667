//! Texts held as ids.

use std::ops::Range;

use super::ids::Ids;
use super::learner::{Learner, make_room};
use super::reader::{clean, clean_but_for_whitespace};
use super::{TextReader, Unit, Vocabulary, VocabularyConfig};
use crate::error::ensure;
use crate::{Error, Result};

const END: u32 = Vocabulary::END;

/// A text as ids, with its vocabulary. An id takes 4 bytes, or fewer in a [`ParallelCorpus`].
/// [The module](super) has an example.
#[derive(Clone, Debug, PartialEq)]
pub struct Corpus {
    pub(crate) ids: Ids,
    vocabulary: Vocabulary,
    /// The lines as they were read, if they are kept.
    text: Option<String>,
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
        self.ids.as_slice()
    }

    /// The count of tokens to predict: every word, and each line's `<eos>`.
    pub fn tokens(&self) -> usize {
        self.ids.count() - 1
    }

    /// Each line's ids, with no `<eos>`.
    pub fn lines(&self) -> impl Iterator<Item = &[u32]> {
        self.spans().map(|span| &self.ids()[span.start + 1..span.end - 1])
    }

    /// Each line as it was read if it was kept, and otherwise as the vocabulary spells it.
    pub(crate) fn texts(&self) -> Result<Vec<String>> {
        match &self.text {
            Some(text) => Ok(text.split_terminator('\n').map(String::from).collect()),
            None => self.lines().map(|line| self.vocabulary.decode(line)).collect(),
        }
    }

    pub(crate) fn has_kept_text(&self) -> bool {
        self.text.is_some()
    }

    /// The percentage of the lines' tokens that are `<unk>`.
    pub(crate) fn percent_unknown(&self) -> f64 {
        let unknown = self.ids.iter().filter(|&id| id == Vocabulary::UNKNOWN).count();
        let all = self.ids.iter().filter(|&id| id != END).count();
        100.0 * unknown as f64 / all.max(1) as f64
    }

    /// Where each line lies in the ids, with the `<eos>` on either side.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        let ids = self.ids();
        let ends = (1..ids.len()).filter(|&at| ids[at] == END);
        ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end + 1))
    }

    /// Text that changes when the ids or what they stand for change. It is FNV-1a, by whole numbers.
    pub(crate) fn fingerprint(&self) -> String {
        let tokens = (0..self.vocabulary.size() as u32).filter_map(|id| self.vocabulary.token(id));
        let numbers =
            tokens.flat_map(|token| token.bytes().map(u32::from).chain([0])).chain(self.ids.iter());
        let hash = numbers.fold(0xcbf2_9ce4_8422_2325u64, |hash, number| {
            (hash ^ u64::from(number)).wrapping_mul(0x100_0000_01b3)
        });
        let (tokens, kinds) = (self.tokens(), self.vocabulary.size());
        let spaces = if self.vocabulary.keeps_whitespace() { ", with white space" } else { "" };
        format!("{tokens} tokens of {kinds} kinds{spaces}, hash {hash:016x}")
    }
}

#[derive(Debug)]
enum Source {
    Known(Vocabulary),
    Learning(Learner),
}

impl Source {
    fn unit(&self) -> Unit {
        match self {
            Self::Known(vocabulary) => vocabulary.unit(),
            Self::Learning(learner) => learner.config.unit,
        }
    }

    fn keeps_whitespace(&self) -> bool {
        match self {
            Self::Known(vocabulary) => vocabulary.keeps_whitespace(),
            Self::Learning(learner) => learner.config.keep_whitespace,
        }
    }
}

/// Makes a [`Corpus`] in one pass over its text, so a pipe will do.
#[derive(Debug)]
pub struct CorpusBuilder {
    ids: Vec<u32>,
    source: Source,
    text: Option<String>,
}

impl CorpusBuilder {
    /// A builder that uses `vocabulary`.
    pub fn new(vocabulary: &Vocabulary) -> Self {
        Self { ids: vec![END], source: Source::Known(vocabulary.clone()), text: None }
    }

    /// A builder that learns a vocabulary from its text. Commoner tokens get lower ids.
    pub fn learning(config: VocabularyConfig) -> Self {
        Self { ids: vec![END], source: Source::Learning(Learner::new(config)), text: None }
    }

    /// Makes the corpus keep its text beside its ids. A translator's validation then scores against
    /// the references as they are, and not as the vocabulary spells them, with `<unk>`.
    ///
    /// Call it before any line is added. Later it does nothing.
    #[must_use]
    pub fn keeping_text(mut self) -> Self {
        if self.ids.len() == 1 {
            self.text = Some(String::new());
        }
        self
    }

    /// Adds all of a text. Its lines may have any length.
    ///
    /// # Errors
    /// If the text cannot be read, or has more than 2<sup>26</sup> different tokens.
    pub fn read(&mut self, mut text: TextReader) -> Result<()> {
        while let Some(piece) = text.piece(self.source.keeps_whitespace())? {
            self.push(self.source.unit().text_of(&piece), piece.ends_line)?;
        }
        Ok(())
    }

    /// Adds one line.
    pub fn push_line(&mut self, line: &str) -> Result<()> {
        let clean = if self.source.keeps_whitespace() { clean_but_for_whitespace } else { clean };
        self.push(&clean(line), true)
    }

    /// The ids start with an `<eos>` that ends no line.
    fn line_count(&self) -> usize {
        self.ids.iter().filter(|&&id| id == END).count() - 1
    }

    fn push(&mut self, text: &str, ends_line: bool) -> Result<()> {
        make_room(&mut self.ids, text)?;
        match &mut self.source {
            Source::Known(vocabulary) => vocabulary.encode_into(text, &mut self.ids)?,
            Source::Learning(learner) => learner.encode_into(text, &mut self.ids)?,
        }
        if let Some(kept) = &mut self.text {
            kept.push_str(text);
            kept.extend(ends_line.then_some('\n'));
        }
        if ends_line {
            self.ids.push(END);
        }
        Ok(())
    }

    /// The corpus.
    ///
    /// # Errors
    /// If the vocabulary's size is out of range, subwords cannot be learnt, or white space is to be
    /// kept between words.
    pub fn finish(self) -> Result<Corpus> {
        let Self { mut ids, source, text } = self;
        ids.shrink_to_fit();
        let vocabulary = match source {
            Source::Known(vocabulary) => vocabulary,
            Source::Learning(learner) => learner.finish(&mut ids)?,
        };
        Ok(Corpus { ids: Ids::Plain(ids), vocabulary, text })
    }
}

/// Sentences and their translations, line by line.
///
/// It holds its ids in 1 to 3 bytes each for vocabularies of up to two million. Asking a side for its
/// [`ids`](Corpus::ids) or [`lines`](Corpus::lines) adds a copy of 4 bytes each, which training does not need.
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
        let (sources, targets) = (source.ids.lines().count(), target.ids.lines().count());
        ensure(
            sources == targets,
            "parallel text",
            format_args!("{sources} target lines, one for each source line"),
            targets,
        )?;
        let compact = |side: Corpus| Corpus { ids: side.ids.into_compact(), ..side };
        Ok(Self { source: compact(source), target: compact(target) })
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
