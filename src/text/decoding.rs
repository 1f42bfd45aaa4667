//! From bytes, possibly compressed, to characters.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;

use super::foreign;
use crate::Error;

pub type Bytes<'a> = BufReader<Box<dyn Read + Send + 'a>>;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const REPLACEMENT: &str = "\u{fffd}";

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

pub fn encoding_of(label: &str) -> crate::Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid("encoding", "a label such as latin1, koi8-r or shift_jis", label)
    })
}

/// Why no more text comes.
pub enum End {
    Finished,
    /// With the name of the encoding.
    Malformed(&'static str),
    /// No text has one, while binary files and wider encodings do.
    ZeroByte,
    Failed(io::Error),
}

pub struct Decoding<'a> {
    bytes: Bytes<'a>,
    /// The encoding of a file without a byte-order mark, if the user named one.
    pub named: Option<&'static Encoding>,
    /// Whether bad bytes become U+FFFD, and how many have.
    pub replaces: bool,
    pub replaced: usize,
    /// For errors: whether a byte-order mark or other characters beyond ASCII have come. Latin-1 is
    /// then poor advice.
    pub has_more_than_ascii: bool,
    /// For errors: what the file is, if it starts like one that is not text.
    pub foreign: Option<String>,
    decoder: Option<Decoder>,
}

impl<'a> Decoding<'a> {
    pub fn new(bytes: Bytes<'a>) -> Self {
        Self {
            bytes,
            named: None,
            replaces: false,
            replaced: 0,
            has_more_than_ascii: false,
            foreign: None,
            decoder: None,
        }
    }

    /// Appends what one read gives to `text`.
    pub fn read(&mut self, text: &mut String) -> Result<(), End> {
        while let Err(cause) = self.bytes.fill_buf() {
            if cause.kind() != io::ErrorKind::Interrupted {
                return Err(End::Failed(cause));
            }
        }
        let before = text.len();
        let decoded = self.decode_buffer(text);
        self.has_more_than_ascii = self.has_more_than_ascii || !text[before..].is_ascii();
        if let Some(zero) = text[before..].find('\0') {
            let rest = text.split_off(before + zero);
            if !self.replaces {
                return Err(End::ZeroByte);
            }
            self.replaced += rest.matches('\0').count();
            text.push_str(&rest.replace('\0', REPLACEMENT));
        }
        decoded
    }

    fn decode_buffer(&mut self, text: &mut String) -> Result<(), End> {
        let start = self.bytes.buffer();
        let last = start.is_empty();
        let decoder = self.decoder.get_or_insert_with(|| {
            self.foreign = foreign::describe(start);
            self.has_more_than_ascii = Encoding::for_bom(start).is_some();
            self.named.unwrap_or_else(|| guess(start)).new_decoder()
        });
        loop {
            let bytes = self.bytes.buffer();
            // No encoding makes more than three bytes of UTF-8 from one.
            text.reserve(3 * bytes.len() + 16);
            let (result, used) = decoder.decode_to_string_without_replacement(bytes, text, last);
            self.bytes.consume(used);
            match result {
                DecoderResult::Malformed(bad, _) if self.replaces => {
                    self.replaced += usize::from(bad);
                    text.push_str(REPLACEMENT);
                }
                DecoderResult::Malformed(..) => {
                    return Err(End::Malformed(decoder.encoding().name()));
                }
                _ if last => return Err(End::Finished),
                _ => return Ok(()),
            }
        }
    }
}

/// UTF-16 without a byte-order mark shows in the zero bytes of its spaces and line ends.
pub fn guess(start: &[u8]) -> &'static Encoding {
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
