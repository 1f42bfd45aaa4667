//! Pretrained word vectors.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::decoding::{Bytes, Decoding, End, encoding_of, guess, unpacked};
use super::reader::clean;
use super::vector_files::{Doubtful, Entry, broken, parse};
use super::{Vocabulary, foreign};
use crate::error::check_shape;
use crate::warn::warn;
use crate::{Embedding, Error, Result};

/// The vectors that a file has for the tokens of a vocabulary.
///
/// GloVe's text, word2vec's text and binary, and fastText's `.vec` are told apart by their content,
/// gzip or not. Only the vocabulary's vectors are kept. A token gets that of the first word that is
/// exactly the token, or else of the first that differs only in white space or composed accents.
/// Words that cannot be decoded are counted on standard error.
#[derive(Clone, Debug, PartialEq)]
pub struct WordVectors {
    vocabulary_size: usize,
    width: usize,
    found: BTreeMap<u32, Vec<f32>>,
}

impl WordVectors {
    /// Reads a file, as a stream.
    ///
    /// # Errors
    /// If it is broken, holds a number that is not finite, or has not as many vectors as its header says.
    pub fn read(path: impl AsRef<Path>, vocabulary: &Vocabulary) -> Result<Self> {
        Self::read_encoded(path, "utf-8", vocabulary)
    }

    /// As [`Self::read`], for words in another encoding, such as `latin1`. A word that is a token
    /// only when it is read as UTF-8 still matches, so one label can serve for a text and its vectors.
    pub fn read_encoded(
        path: impl AsRef<Path>,
        label: &str,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let (path, encoding) = (path.as_ref(), encoding_of(label)?);
        Self::collect(File::open(path).map_err(Error::io(path))?, path, encoding, vocabulary)
    }

    /// As [`Self::read`], from any source. Errors call it `name`.
    pub fn from_reader(
        source: impl Read + Send,
        name: impl Into<PathBuf>,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        Self::collect(source, &name.into(), UTF_8, vocabulary)
    }

    fn collect(
        source: impl Read + Send,
        name: &Path,
        encoding: &'static Encoding,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let mut bytes = unpacked(source).map_err(Error::io(name))?;
        let start = bytes.fill_buf().map_err(Error::io(name))?;
        let foreign = foreign::describe(start);
        let is_utf16 = [UTF_16LE, UTF_16BE].contains(&encoding) && guess(start) == encoding;
        let (bytes, encoding) = if is_utf16 || Encoding::for_bom(start).is_some() {
            (as_utf8(bytes), UTF_8)
        } else {
            (bytes, encoding.output_encoding())
        };
        let mut matches = Matches::default();
        let parsed = parse(bytes, |entry| matches.offer(entry, encoding, vocabulary));
        let Doubtful { count, first } = parsed.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData => Error::format(name, foreign.unwrap_or(cause.to_string())),
            _ => Error::io(name)(cause),
        })?;

        let Matches { width, exact, alike: mut found, undecodable } = matches;
        let name = name.display();
        if count > 0 {
            warn(format_args!(
                "{name}: entries with over {width} numbers, whose first ones are read as part of \
                 the word: {count}, the first being entry {first}"
            ));
        }
        if undecodable > 0 {
            warn(format_args!(
                "{name}: words that are not {}: {undecodable}; if the file has another encoding, \
                 name it: the program takes --vectors-encoding, or --encoding for the texts too",
                encoding.name()
            ));
        }
        found.extend(exact);
        Ok(Self { vocabulary_size: vocabulary.size(), width, found })
    }

    /// The floats in each vector.
    pub fn width(&self) -> usize {
        self.width
    }

    /// How many of the vocabulary's tokens have a vector.
    pub fn found(&self) -> usize {
        self.found.len()
    }

    /// The vector of an id, if the file had one.
    pub fn get(&self, id: u32) -> Option<&[f32]> {
        self.found.get(&id).map(Vec::as_slice)
    }

    /// Copies the vectors into their rows. The other rows stay as they are.
    ///
    /// # Errors
    /// Unless the table has a row of this width for each token of the vocabulary.
    pub fn copy_into(&self, embedding: &mut Embedding) -> Result<()> {
        check_shape(
            "the embedding for these word vectors",
            embedding.weight().shape(),
            &[self.vocabulary_size, self.width],
        )?;
        let table = embedding.weight_mut().values_mut()?;
        for (&id, vector) in &self.found {
            table[id as usize * self.width..][..self.width].copy_from_slice(vector);
        }
        Ok(())
    }
}

/// The vectors so far, by id.
#[derive(Default)]
struct Matches {
    width: usize,
    exact: BTreeMap<u32, Vec<f32>>,
    alike: BTreeMap<u32, Vec<f32>>,
    undecodable: u64,
}

impl Matches {
    fn offer(&mut self, entry: Entry, encoding: &'static Encoding, vocabulary: &Vocabulary) {
        let Entry { word: bytes, vector } = entry;
        self.width = vector.len();
        let (word, is_malformed) = encoding.decode_without_bom_handling(&bytes);
        let as_utf8 = str::from_utf8(&bytes).ok();
        self.undecodable += u64::from(is_malformed && as_utf8.is_none());
        // A tokenizer's unused ids have empty tokens, which no word stands for.
        let id = |word: &str| vocabulary.id(word).filter(|_| !word.is_empty());
        if let Some(id) = id(&word).or_else(|| id(as_utf8?)) {
            self.exact.entry(id).or_insert(vector);
        } else if let Some(id) = id(&clean(&word)).or_else(|| id(&clean(as_utf8?))) {
            self.alike.entry(id).or_insert(vector);
        }
    }
}

/// UTF-16 text, as UTF-8 bytes.
struct Recoded<'a> {
    source: Decoding<'a>,
    decoded: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for Recoded<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && !self.has_ended {
            let mut text = String::new();
            match self.source.read(&mut text) {
                Err(End::Malformed(encoding)) => return Err(broken(format!("is not {encoding}"))),
                Err(End::ZeroByte) => return Err(broken("has a zero byte".into())),
                Err(End::Failed(cause)) => return Err(cause),
                result => self.has_ended = result.is_err(),
            }
            self.decoded = io::Cursor::new(text.into_bytes());
        }
        self.decoded.read(out)
    }
}

fn as_utf8(bytes: Bytes) -> Bytes {
    let recoded =
        Recoded { source: Decoding::new(bytes), decoded: io::Cursor::default(), has_ended: false };
    io::BufReader::new(Box::new(recoded))
}
