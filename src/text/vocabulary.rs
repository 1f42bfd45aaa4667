//! Tokens and their ids.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::limits::MAX_VOCABULARY;
use super::reader::{Piece, clean, clean_but_for_whitespace};
use super::subwords::Subwords;
use crate::error::ensure;
use crate::files::{parse_json, to_json, write_atomically};
use crate::warn::warn;
use crate::{Error, Result};

/// The names of the first ids.
const RESERVED: [&str; 2] = ["<unk>", "<eos>"];

/// What a token is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unit {
    /// Text between spaces.
    #[default]
    Words,
    /// A Unicode scalar value, the space included.
    Characters,
    /// A piece of a word, by byte-pair encoding or from a `tokenizer.json`. Needs the feature `tokenizers`.
    Subwords,
}

impl Unit {
    /// The part of a piece that is to be split into tokens.
    pub(crate) fn text_of(self, piece: &Piece) -> &str {
        if self == Self::Words { piece.new_words() } else { &piece.text }
    }

    /// Splits clean text into characters, or else into words.
    pub(super) fn split(self, text: &str) -> impl Iterator<Item = &str> {
        let by_character = self == Self::Characters;
        let parts = text.split_inclusive(move |c| by_character || c == ' ');
        parts
            .map(move |part| if by_character { part } else { part.trim_end_matches(' ') })
            .filter(|part| !part.is_empty())
    }
}

/// How a vocabulary is learnt from a corpus. Tokens that it leaves out become `<unk>`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VocabularyConfig {
    /// What a token is.
    pub unit: Unit,
    /// The most tokens, the two reserved ones included; the commonest stay. Subwords default to
    /// 8,000, and exceed it with a warning if the text has more different characters than that.
    pub max_size: Option<usize>,
    /// How often a token must occur.
    pub min_count: usize,
    /// Whether indentation, tabs and runs of spaces stay as they are, where usually one space is left
    /// between words. It is for characters, or for subwords, which are then learnt from bytes.
    pub keep_whitespace: bool,
}

/// Tokens and their ids. Clones are cheap.
///
/// Id 0 is `<unk>`, for every token that the vocabulary lacks and for the word `<unk>` itself. Id 1
/// is `<eos>`, which ends each line and also comes before its first token. The *word* `<eos>` in a
/// text is an ordinary one with an id of its own, so it cannot end a line.
///
/// ```
/// use packrnn::text::{Unit, Vocabulary};
///
/// let vocabulary = Vocabulary::new(Unit::Words, ["a", "cat"])?;
/// assert_eq!(vocabulary.size(), 4);
/// assert_eq!(vocabulary.encode("a dog")?, [2, 0]);
/// assert_eq!(vocabulary.decode(&[2, 3])?, "a cat");
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Vocabulary(Arc<Tables>);

#[derive(Debug)]
struct Tables {
    unit: Unit,
    tokens: Vec<String>,
    ids: HashMap<String, u32>,
    subwords: Option<Subwords>,
    keeps_whitespace: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    unit: Unit,
    /// From id 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tokens: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tokenizer: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keep_whitespace: bool,
}

impl Vocabulary {
    /// The id of `<unk>`.
    pub const UNKNOWN: u32 = 0;
    /// The id of `<eos>`.
    pub const END: u32 = 1;

    /// A vocabulary of words or characters, in which `tokens` have the ids from 2.
    ///
    /// # Errors
    /// If a token comes twice or is `<unk>`, there are more than 2<sup>26</sup>, or the unit is subwords.
    pub fn new(unit: Unit, tokens: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        ensure(
            unit != Unit::Subwords,
            "vocabulary: unit",
            "words or characters, or a tokenizer",
            "subwords",
        )?;
        let tables = Tables::new(unit, tokens.into_iter().map(Into::into), None)?;
        let repeated = (2..).zip(&tables.tokens[2..]).find(|(id, token)| tables.ids[*token] != *id);
        ensure(
            repeated.is_none(),
            "vocabulary",
            "each token once",
            format_args!("{:?} again", repeated.map_or("", |(_, token)| token)),
        )?;
        Ok(Self(Arc::new(tables)))
    }

    /// The subwords of a Hugging Face `tokenizer.json`, whose ids are each 2 higher here. Its own
    /// unknown token becomes [`Self::UNKNOWN`]. Any BPE dropout is turned off, so that a text always
    /// has the same ids.
    ///
    /// # Errors
    /// If the file is broken, or this build lacks the feature `tokenizers`.
    pub fn from_tokenizer(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let json: serde_json::Value =
            parse_json(path, &std::fs::read(path).map_err(Error::io(path))?)?;
        if json["model"]["dropout"].as_f64().is_some_and(|p| p > 0.0) {
            warn(format_args!("{}: its BPE dropout is turned off", path.display()));
        }
        Self::of_subwords(Subwords::parse(path, json)?)
    }

    /// The same tokens, for texts whose [white space is kept](VocabularyConfig::keep_whitespace).
    ///
    /// # Errors
    /// If the tokens are words, or are of a tokenizer that loses white space. A byte-level one does not.
    pub fn keeping_whitespace(&self) -> Result<Self> {
        ensure(self.unit() != Unit::Words, "keep_whitespace", "characters or subwords", "words")?;
        let subwords = self.0.subwords.as_ref().map(Subwords::without_added_space).transpose()?;
        let tokens = self.0.tokens[RESERVED.len()..].iter().cloned();
        let tables = Tables::new(self.unit(), tokens, subwords)?;
        let kept = Self(Arc::new(Tables { keeps_whitespace: true, ..tables }));
        if kept.unit() == Unit::Subwords {
            for probe in ["a  b", "\t a "] {
                let back = kept.decode(&kept.encode(probe)?)?;
                let expected = "a tokenizer that keeps white space, such as a byte-level one";
                let found = format!("one that turns {probe:?} into {back:?}");
                ensure(back == probe, "keep_whitespace", expected, found)?;
            }
        }
        Ok(kept)
    }

    /// Reads a file from [`Self::write`], or one of a model folder's vocabularies.
    ///
    /// # Errors
    /// If it is missing or broken.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(path, &std::fs::read(path).map_err(Error::io(path))?)
    }

    /// Writes a JSON file, which replaces any earlier one all at once.
    ///
    /// # Errors
    /// If the disk refuses.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let json = self.to_json()?;
        write_atomically(path.as_ref(), |file| file.write_all(json.as_bytes()))
    }

    pub(super) fn of_subwords(subwords: Subwords) -> Result<Self> {
        Tables::new(Unit::Subwords, subwords.tokens()?.into_iter(), Some(subwords))
            .map(|tables| Self(Arc::new(tables)))
    }

    /// What a token is.
    pub fn unit(&self) -> Unit {
        self.0.unit
    }

    pub(crate) fn keeps_whitespace(&self) -> bool {
        self.0.keeps_whitespace
    }

    /// A line as it is split into tokens.
    pub(crate) fn clean(&self, line: &str) -> String {
        if self.keeps_whitespace() { clean_but_for_whitespace(line) } else { clean(line) }
    }

    /// The count of ids.
    pub fn size(&self) -> usize {
        self.0.tokens.len()
    }

    /// The id of a token, if it has one.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.0.ids.get(token).copied()
    }

    /// The token of an id, if it has one.
    pub fn token(&self, id: u32) -> Option<&str> {
        self.0.tokens.get(id as usize).map(String::as_str)
    }

    /// The ids of one line, cleaned as a [`TextReader`](super::TextReader) does, with no `<eos>`.
    /// A vocabulary that [keeps white space](Self::keeping_whitespace) leaves that as it is.
    ///
    /// # Errors
    /// If a tokenizer fails.
    pub fn encode(&self, line: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        self.encode_into(&self.clean(line), &mut ids).map(|()| ids)
    }

    pub(crate) fn encode_into(&self, clean: &str, ids: &mut Vec<u32>) -> Result<()> {
        match &self.0.subwords {
            Some(subwords) => {
                let own =
                    |id: Option<u32>| id.map_or(Self::UNKNOWN, |id| id + RESERVED.len() as u32);
                ids.extend(subwords.encode(clean)?.into_iter().map(own))
            }
            None => ids.extend(
                self.unit().split(clean).map(|token| self.id(token).unwrap_or(Self::UNKNOWN)),
            ),
        }
        Ok(())
    }

    /// The text of each token of a line, unknown ones included.
    pub(crate) fn split(&self, line: &str) -> Result<Vec<String>> {
        match &self.0.subwords {
            Some(subwords) => subwords.split(&self.clean(line)),
            None => Ok(self.unit().split(&self.clean(line)).map(Into::into).collect()),
        }
    }

    /// The text of `ids`, in which each `<eos>` is a line end and each unknown token is `<unk>`.
    ///
    /// # Errors
    /// If an id is outside the vocabulary.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        crate::packed::check_ids("decode: id", ids, self.size(), |_| false)?;
        let line = |ids: &[u32]| self.join(ids.iter().filter_map(|&id| self.token(id)));
        Ok(ids.split(|&id| id == Self::END).map(line).collect::<Result<Vec<_>>>()?.join("\n"))
    }

    /// Joins tokens into a line.
    pub(crate) fn join<'t>(&self, tokens: impl Iterator<Item = &'t str>) -> Result<String> {
        let tokens: Vec<_> = tokens.collect();
        Ok(match &self.0.subwords {
            Some(subwords) => {
                self.clean(&subwords.join(&tokens, RESERVED[Self::UNKNOWN as usize])?)
            }
            None if self.unit() == Unit::Characters => tokens.concat(),
            None => tokens.join(" "),
        })
    }

    pub(crate) fn to_json(&self) -> Result<String> {
        let tokenizer = self.0.subwords.as_ref().map(Subwords::to_json).transpose()?;
        let tokens =
            if tokenizer.is_some() { Vec::new() } else { self.0.tokens[RESERVED.len()..].to_vec() };
        let keep_whitespace = self.keeps_whitespace();
        to_json(&Stored { unit: self.unit(), tokens, tokenizer, keep_whitespace })
    }

    pub(crate) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let Stored { unit, tokens, tokenizer, keep_whitespace } = parse_json(path, bytes)?;
        let in_file = |error| Error::format(path, error);
        let vocabulary = match (unit, tokenizer) {
            (Unit::Subwords, Some(json)) => Self::of_subwords(Subwords::parse(path, json)?)?,
            _ => Self::new(unit, tokens).map_err(in_file)?,
        };
        if keep_whitespace {
            vocabulary.keeping_whitespace().map_err(in_file)
        } else {
            Ok(vocabulary)
        }
    }
}

impl Tables {
    fn new(
        unit: Unit,
        tokens: impl Iterator<Item = String>,
        subwords: Option<Subwords>,
    ) -> Result<Self> {
        let tokens: Vec<_> =
            RESERVED.into_iter().map(String::from).chain(tokens).take(MAX_VOCABULARY + 1).collect();
        ensure(
            tokens.len() <= MAX_VOCABULARY,
            "vocabulary",
            format_args!("at most {MAX_VOCABULARY} tokens"),
            "more",
        )?;
        let mut ids = HashMap::with_capacity(tokens.len());
        for (id, token) in (0..).zip(&tokens).filter(|(id, _)| *id != Vocabulary::END) {
            ids.entry(token.clone()).or_insert(id);
        }
        Ok(Self { unit, tokens, ids, subwords, keeps_whitespace: false })
    }
}

/// The same unit, the same tokens under the same ids, and the same way with white space.
impl PartialEq for Vocabulary {
    fn eq(&self, other: &Self) -> bool {
        self.unit() == other.unit()
            && self.keeps_whitespace() == other.keeps_whitespace()
            && self.0.tokens == other.0.tokens
    }
}
