//! The text and binary formats of word vectors.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use super::decoding::Bytes;

/// The most floats in one vector.
const MAX_WIDTH: usize = 1 << 15;
/// The most bytes in one line or word, and the bytes that the format and the width are told from.
const MAX_RECORD: u64 = 1 << 20;

pub struct Entry {
    /// As the file has it. It may hold spaces, or be blank.
    pub word: Vec<u8>,
    pub vector: Vec<f32>,
}

/// Entries like `web 2.0 0.1 0.2`, which may also be a word with a vector that is too long.
#[derive(Default)]
pub struct Doubtful {
    pub count: u64,
    /// The number of the first, from 1.
    pub first: u64,
}

pub fn broken(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Calls `keep` with each entry in turn.
pub fn parse(mut bytes: Bytes, mut keep: impl FnMut(Entry)) -> io::Result<Doubtful> {
    let first = next_line(&mut bytes)?.ok_or_else(|| broken("is empty".into()))?;
    let header = parse_header(&first);
    let mut start = if header.is_some() { Vec::new() } else { first };
    bytes.by_ref().take(MAX_RECORD).read_to_end(&mut start)?;
    let width = header.map_or_else(|| usual_width(&start), |(_, width)| width);
    if !(1..=MAX_WIDTH).contains(&width) {
        let reason = format!("has vectors of {width} numbers, where 1 to {MAX_WIDTH} are possible");
        return Err(broken(reason));
    }
    let binary = header.is_some() && is_binary(&start, width);
    let mut bytes = io::Cursor::new(start).chain(bytes);
    let misfit =
        |number| broken(format!("entry {number} is not a word and {width} finite numbers"));
    let (mut count, mut doubtful) = (0, Doubtful::default());
    while let Some(entry) = if binary {
        binary_entry(&mut bytes, width)?
    } else {
        next_line(&mut bytes)?.map(|line| text_entry(&line, width))
    } {
        count += 1;
        let entry = entry.filter(|entry| entry.vector.iter().all(|x| x.is_finite()));
        let entry = entry.ok_or_else(|| misfit(count))?;
        // A binary word ends at its first space. If it went on, the next word takes in a line end.
        if binary && count > 1 && entry.word.contains(&b'\n') {
            return Err(broken(format!(
                "entry {} has a space in its word, which the binary form cannot hold; save the \
                 vectors as text",
                count - 1
            )));
        }
        if ends_in_decimals(&entry.word) {
            if doubtful.count == 0 {
                doubtful.first = count;
            }
            doubtful.count += 1;
        }
        keep(entry);
    }
    // Such words are rare, so many of them mean a wrong width. A header is given more trust.
    let too_many = if header.is_some() { count / 2 + 1 } else { count.div_ceil(2) };
    match header {
        Some((claimed, _)) if claimed != count || count == 0 => Err(broken(format!(
            "has {count} vectors, and its header says {claimed}; if it was cut on purpose, correct \
             the first number in it"
        ))),
        _ if doubtful.count >= too_many => Err(misfit(doubtful.first)),
        _ => Ok(doubtful),
    }
}

/// The count of vectors and their width.
fn parse_header(line: &[u8]) -> Option<(u64, usize)> {
    let numbers: Vec<u64> = fields(line).map(parse_field).collect::<Option<_>>()?;
    match numbers[..] {
        [count, width] => Some((count, usize::try_from(width).unwrap_or(usize::MAX))),
        _ => None,
    }
}

/// The width of a file without a header: the count of numbers that end its first line. If most lines
/// end in fewer, the rest belong to the first word.
fn usual_width(start: &[u8]) -> usize {
    let lines = start.split(|byte| b"\r\n".contains(byte));
    let lines = Vec::from_iter(lines.filter(|line| !is_blank(line)));
    let mut lines_with = BTreeMap::<usize, usize>::new();
    for line in &lines {
        // The first field is usually the word, even if it is a number.
        let count = count_last_numbers(line).min(fields(line).count() - 1);
        *lines_with.entry(count).or_default() += 1;
    }
    let usual = lines_with.into_iter().max_by_key(|&(count, lines)| (lines, count));
    usual.map_or(0, |(usual, _)| usual.min(count_last_numbers(lines[0])))
}

fn count_last_numbers(line: &[u8]) -> usize {
    fields(line).rev().take_while(|field| parse_field::<f32>(field).is_some()).count()
}

/// Raw floats are all but sure to hold a control character, and not to spell a line of numbers.
fn is_binary(start: &[u8], width: usize) -> bool {
    let first = next_line(&mut &start[..]).ok().flatten();
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    first.and_then(|line| text_entry(&line, width)).is_none()
        && (start.iter().any(is_control) || str::from_utf8(start).is_err())
}

/// The last `width` fields are the vector, and whatever comes before them is the word.
fn text_entry(line: &[u8], width: usize) -> Option<Entry> {
    let (mut word, mut vector) = (line, vec![0.0; width]);
    for number in vector.iter_mut().rev() {
        let rest = word.trim_ascii_end();
        let space = rest.iter().rposition(u8::is_ascii_whitespace)?;
        *number = parse_field(&rest[space + 1..])?;
        word = &rest[..space];
    }
    // In a file of characters' vectors, the space is a word.
    let word = if is_blank(word) { word } else { word.trim_ascii_end() };
    Some(Entry { word: word.into(), vector })
}

/// `None` at the end of the file, and `Some(None)` for an entry that is cut short.
fn binary_entry(bytes: &mut impl BufRead, width: usize) -> io::Result<Option<Option<Entry>>> {
    let (word, mut floats) = (until(bytes, b" ")?, Vec::new());
    bytes.take(4 * width as u64).read_to_end(&mut floats)?;
    if is_blank(&word) && floats.is_empty() {
        return Ok(None);
    }
    let vector: Vec<_> =
        floats.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect();
    Ok(Some((vector.len() == width).then(|| Entry { word: word.trim_ascii().into(), vector })))
}

fn ends_in_decimals(word: &[u8]) -> bool {
    let is_decimal = |field: &[u8]| field.contains(&b'.') && parse_field::<f32>(field).is_some();
    fields(word).count() > 1 && fields(word).skip(1).all(is_decimal)
}

fn fields(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

fn parse_field<T: std::str::FromStr>(field: &[u8]) -> Option<T> {
    str::from_utf8(field).ok()?.parse().ok()
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.trim_ascii().is_empty()
}

/// The next line that is not blank.
fn next_line(bytes: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    loop {
        match until(bytes, b"\r\n")? {
            line if line.is_empty() => return Ok(None),
            line if is_blank(&line) => {}
            line => return Ok(Some(line)),
        }
    }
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
