//! Pretrained word vectors.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use super::Vocabulary;
use super::decoding::{Bytes, Decoding, End, unpacked};
use super::reader::clean;
use crate::error::check_shape;
use crate::{Embedding, Error, Result};

/// The most floats in one vector.
const MAX_WIDTH: usize = 1 << 15;
/// The most bytes in one line or word.
const MAX_RECORD: u64 = 1 << 20;

/// The vectors that a file has for the tokens of a vocabulary.
///
/// GloVe's text, word2vec's text and binary, and fastText's `.vec` are told apart by their content,
/// gzip or not. Only the vocabulary's vectors are kept, and of a word that comes twice the first.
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
        let path = path.as_ref();
        Self::from_reader(File::open(path).map_err(Error::io(path))?, path, vocabulary)
    }

    /// As [`Self::read`], from any source. Errors call it `name`.
    pub fn from_reader(
        source: impl Read + Send,
        name: impl Into<PathBuf>,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let name = name.into();
        let (mut width, mut found) = (0, BTreeMap::new());
        let keep = |word: &str, vector: Vec<f32>| {
            width = vector.len();
            if let Some(id) = vocabulary.id(&clean(word)) {
                found.entry(id).or_insert(vector);
            }
        };
        unpacked(source).and_then(as_utf8).and_then(|bytes| parse(bytes, keep)).map_err(
            |cause| match cause.kind() {
                io::ErrorKind::InvalidData => Error::format(&name, cause),
                _ => Error::io(&name)(cause),
            },
        )?;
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

type Record = (String, Vec<f32>);

fn broken(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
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
                Err(End::Failed(cause)) => return Err(cause),
                result => self.has_ended = result.is_err(),
            }
            self.decoded = io::Cursor::new(text.into_bytes());
        }
        self.decoded.read(out)
    }
}

fn as_utf8(mut bytes: Bytes) -> io::Result<Bytes> {
    if encoding_rs::Encoding::for_bom(bytes.fill_buf()?).is_none() {
        return Ok(bytes);
    }
    let recoded =
        Recoded { source: Decoding::new(bytes), decoded: io::Cursor::default(), has_ended: false };
    Ok(io::BufReader::new(Box::new(recoded)))
}

/// The bytes up to and including the next of `ends`.
fn until(bytes: &mut impl BufRead, ends: &[u8]) -> io::Result<Vec<u8>> {
    let (mut record, mut bytes) = (Vec::new(), bytes.take(MAX_RECORD));
    loop {
        let ready = bytes.fill_buf()?;
        let end = ready.iter().position(|byte| ends.contains(byte));
        let len = end.map_or(ready.len(), |at| at + 1);
        record.extend_from_slice(&ready[..len]);
        bytes.consume(len);
        match bytes.limit() {
            0 => return Err(broken(format!("has a line or word of more than {MAX_RECORD} bytes"))),
            _ if end.is_some() || len == 0 => return Ok(record),
            _ => {}
        }
    }
}

/// The next line that is not blank.
fn next_line(bytes: &mut impl BufRead) -> io::Result<Option<String>> {
    loop {
        match until(bytes, b"\r\n")?.as_slice() {
            [] => return Ok(None),
            line if line.trim_ascii().is_empty() => {}
            line => return Ok(Some(String::from_utf8_lossy(line).into_owned())),
        }
    }
}

/// A line's word, which may hold spaces, and the `width` numbers after it.
fn split_record(line: &str, width: usize) -> Option<Record> {
    let fields: Vec<_> = line.split_ascii_whitespace().collect();
    let (word, numbers) =
        fields.split_at(fields.len().checked_sub(width).filter(|&words| words > 0)?);
    let too_many = word.len() > 1
        && word[1..].iter().all(|field| field.parse::<f32>().is_ok() && field.contains('.'));
    let vector = numbers.iter().map(|number| number.parse().ok()).collect::<Option<_>>()?;
    (!too_many).then(|| (word.join(" "), vector))
}

fn parse(mut bytes: Bytes, mut keep: impl FnMut(&str, Vec<f32>)) -> io::Result<()> {
    let first = next_line(&mut bytes)?.ok_or_else(|| broken("is empty".into()))?;
    let numbers: Vec<_> = first.split_ascii_whitespace().map(str::parse::<u64>).collect();
    let (claimed, width, mut start) = match numbers[..] {
        [Ok(count), Ok(width)] => {
            (Some(count), usize::try_from(width).unwrap_or(usize::MAX), Vec::new())
        }
        _ => (None, numbers.len().saturating_sub(1), first.into_bytes()),
    };
    if !(1..=MAX_WIDTH).contains(&width) {
        return Err(broken(format!(
            "has vectors of {width} numbers, where 1 to {MAX_WIDTH} are possible"
        )));
    }
    bytes.by_ref().take(MAX_RECORD).read_to_end(&mut start)?;
    // Raw floats are all but sure to hold a control character, and not to spell a line of numbers.
    let spelt = next_line(&mut start.as_slice())
        .ok()
        .flatten()
        .and_then(|line| split_record(&line, width))
        .is_some();
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let binary = claimed.is_some()
        && !spelt
        && (start.iter().any(is_control) || str::from_utf8(&start).is_err());
    let (mut bytes, mut count) = (io::Cursor::new(start).chain(bytes), 0);
    while let Some(record) = if binary {
        binary_record(&mut bytes, width)?
    } else {
        next_line(&mut bytes)?.map(|line| split_record(&line, width))
    } {
        count += 1;
        let record = record.filter(|(_, vector)| vector.iter().all(|x| x.is_finite()));
        let (word, vector) = record.ok_or_else(|| {
            broken(format!("entry {count} is not a word and {width} finite numbers"))
        })?;
        keep(&word, vector);
    }
    match claimed {
        Some(claimed) if claimed != count || count == 0 => {
            Err(broken(format!("has {count} vectors, and its header says {claimed}")))
        }
        _ => Ok(()),
    }
}

/// `None` at the end of the file, and `Some(None)` for a record that is cut short.
fn binary_record(bytes: &mut impl BufRead, width: usize) -> io::Result<Option<Option<Record>>> {
    let (word, mut floats) = (until(bytes, b" ")?, Vec::new());
    bytes.take(4 * width as u64).read_to_end(&mut floats)?;
    if word.trim_ascii().is_empty() && floats.is_empty() {
        return Ok(None);
    }
    let vector: Vec<_> =
        floats.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect();
    Ok(Some((vector.len() == width).then(|| (String::from_utf8_lossy(&word).into_owned(), vector))))
}
