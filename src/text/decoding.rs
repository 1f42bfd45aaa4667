//! From bytes, possibly compressed, to characters.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;

pub type Bytes<'a> = BufReader<Box<dyn Read + Send + 'a>>;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// The bytes of `source`, unpacked if they are gzip. It waits for no more than it needs, so a
/// typed line is not held back.
pub fn unpacked<'a>(source: impl Read + Send + 'a) -> io::Result<Bytes<'a>> {
    let (mut source, mut start) = (BufReader::with_capacity(1 << 16, source), Vec::new());
    if source.fill_buf()?.first() == Some(&GZIP[0]) {
        source.by_ref().take(2).read_to_end(&mut start)?;
    }
    let (compressed, whole) = (start == GZIP, io::Cursor::new(start).chain(source));
    Ok(BufReader::with_capacity(
        1 << 16,
        if compressed { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) },
    ))
}

/// Why no more text comes.
pub enum End {
    Finished,
    Malformed(&'static str),
    Failed(io::Error),
}

pub struct Decoding<'a> {
    bytes: Bytes<'a>,
    /// The encoding of a file without a byte-order mark, if the user named one.
    pub named: Option<&'static Encoding>,
    decoder: Option<Decoder>,
}

impl<'a> Decoding<'a> {
    pub fn new(bytes: Bytes<'a>) -> Self {
        Self { bytes, named: None, decoder: None }
    }

    /// Appends what one read gives to `text`.
    pub fn read(&mut self, text: &mut String) -> Result<(), End> {
        let bytes = loop {
            match self.bytes.fill_buf() {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(End::Failed(cause)),
                Ok([]) => break &[][..],
                Ok(_) => break self.bytes.buffer(),
            }
        };
        let decoder = self
            .decoder
            .get_or_insert_with(|| self.named.unwrap_or_else(|| guess(bytes)).new_decoder());
        let (before, last) = (text.len(), bytes.is_empty());
        // No encoding makes more than three bytes of UTF-8 from one.
        text.reserve(3 * bytes.len() + 16);
        let (result, used) = decoder.decode_to_string_without_replacement(bytes, text, last);
        self.bytes.consume(used);
        if let Some(zero) = text[before..].find('\0') {
            text.truncate(before + zero);
            return Err(End::Malformed("text, since it has a zero byte"));
        }
        match result {
            DecoderResult::Malformed(..) => Err(End::Malformed(decoder.encoding().name())),
            _ if last => Err(End::Finished),
            _ => Ok(()),
        }
    }
}

/// UTF-16 without a byte-order mark shows in the zero bytes of its spaces and line ends.
fn guess(start: &[u8]) -> &'static Encoding {
    let count = |zero_at: usize| {
        start
            .chunks_exact(2)
            .filter(|pair| pair[zero_at] == 0 && pair[1 - zero_at].is_ascii_whitespace())
            .count()
    };
    let big = count(0);
    let little = count(1);
    let spaces = start.iter().filter(|byte| byte.is_ascii_whitespace()).count();
    match big.max(little) {
        most if most * 4 <= spaces => UTF_8,
        _ if big > little => UTF_16BE,
        _ => UTF_16LE,
    }
}
