//! Lines of clean text.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use unicode_normalization::char::is_combining_mark;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::decoding::{Decoding, End, encoding_of, unpacked};
use crate::error::check_positive;
use crate::warn::warn;
use crate::{Error, Result};

/// The bytes in a line that is read whole, and how far ahead a CR looks for an LF.
const MAX_LINE: usize = 1 << 20;
/// The bytes after which a line that is read as a stream is cut.
const PIECE: usize = 1 << 16;

/// Composes accents, drops byte-order marks, and leaves one plain space between words.
pub(crate) fn clean(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        let mut parts = word.split('\u{feff}').filter(|part| !part.is_empty()).peekable();
        if parts.peek().is_some() && !clean.is_empty() {
            clean.push(' ');
        }
        clean.extend(parts);
    }
    compose(clean)
}

/// As [`clean`], but white space stays as it is. Only a line end within the text becomes a space.
pub(super) fn clean_but_for_whitespace(text: &str) -> String {
    compose(text.trim_end_matches('\r').replace('\u{feff}', "").replace(['\r', '\n'], " "))
}

fn compose(text: String) -> String {
    if text.is_ascii() || is_nfc(&text) { text } else { text.nfc().collect() }
}

/// Part of a line.
pub(crate) struct Piece {
    /// Clean text, which starts with a space if one lay between it and the piece before.
    pub text: String,
    pub ends_line: bool,
    /// Whether it starts within a word, which was too long for one piece.
    continues_word: bool,
}

impl Piece {
    /// The text for a reader of whole words, to whom a word that was cut has come already.
    pub fn new_words(&self) -> &str {
        if self.continues_word {
            self.text.split_once(' ').map_or("", |(_, rest)| rest)
        } else {
            &self.text
        }
    }
}

/// An iterator over the lines of a text, as a stream.
///
/// It reads gzip, UTF-8 and UTF-16, with or without a byte-order mark. Accents are composed (NFC),
/// and each run of white space of any kind becomes one space. Lines end at LF. A lone CR ends lines
/// only in a file that has no LF within its first MiB after one; otherwise it is a space, as is U+2028.
/// When a reader is dropped, it says on standard error how many CRs it read as spaces.
///
/// An item is an error, with the file and the line, if the bytes are not text in that encoding or a
/// line is longer than 1 MiB. A [`Corpus`](super::Corpus) takes lines of any length.
pub struct TextReader<'a> {
    source: Decoding<'a>,
    name: PathBuf,
    /// Decoded text, of which `used` bytes have been given out.
    text: String,
    used: usize,
    end: Option<End>,
    /// Whether a CR ends a line, once that is known.
    cr_ends_lines: Option<bool>,
    after_cr: bool,
    lines: usize,
    line: LineSoFar,
    /// The CRs within lines so far.
    lone_crs: usize,
    /// The fields that make a pair, from 1, if the user chose them.
    columns: Option<[usize; 2]>,
}

/// What has been given out of a line that is read in pieces.
#[derive(Clone, Copy, Default)]
struct LineSoFar {
    /// Whether the line has begun and not ended.
    is_open: bool,
    has_text: bool,
    /// Whether white space has followed the last text.
    owes_space: bool,
}

impl<'a> TextReader<'a> {
    /// Reads a file or a named pipe.
    ///
    /// # Errors
    /// If it cannot be opened.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(File::open(path).map_err(Error::io(path))?, path)
    }

    /// Reads any source, such as standard input. Errors call it `name`.
    pub fn new(source: impl Read + Send + 'a, name: impl Into<PathBuf>) -> Result<Self> {
        let name = name.into();
        let source = Decoding::new(unpacked(source).map_err(Error::io(&name))?);
        Ok(Self {
            source,
            name,
            text: String::new(),
            used: 0,
            end: None,
            cr_ends_lines: None,
            after_cr: false,
            lines: 0,
            line: LineSoFar::default(),
            lone_crs: 0,
            columns: None,
        })
    }

    /// Reads another encoding, such as `latin1` or `shift_jis`. A byte-order mark overrides it.
    ///
    /// # Errors
    /// If the Encoding Standard has no such label.
    pub fn encoding(mut self, label: &str) -> Result<Self> {
        self.source.named = Some(encoding_of(label)?);
        Ok(self)
    }

    /// Reads zero bytes, and bytes that are not in the encoding, as U+FFFD. When the reader is dropped,
    /// it says on standard error how many there were.
    #[must_use]
    pub fn replace_bad_bytes(mut self) -> Self {
        self.source.replaces = true;
        self
    }

    /// Makes [`Self::next_pair`] take these fields of each line, counted from 1, and ignore the others.
    ///
    /// # Errors
    /// If one is 0.
    pub fn columns(mut self, source: usize, target: usize) -> Result<Self> {
        check_positive("columns", source.min(target))?;
        self.columns = Some([source, target]);
        Ok(self)
    }

    /// Whether the next line has been read from the source already, so that taking it cannot block.
    pub fn has_line_ready(&self) -> bool {
        let rest = &self.text[self.used..];
        rest.contains('\n') || self.cr_ends_lines == Some(true) && rest.contains('\r')
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    /// An error about the line that was read last.
    pub(crate) fn error(&self, reason: impl std::fmt::Display) -> Error {
        Error::format(&self.name, format!("line {} {reason}", self.lines))
    }

    /// Reads on, and says whether that was possible.
    fn fill(&mut self) -> bool {
        if self.end.is_some() {
            return false;
        }
        self.text.drain(..std::mem::take(&mut self.used));
        self.end = self.source.read(&mut self.text).err();
        true
    }

    /// The text up to the next line end, or about `most` bytes if that is further, and whether the line ended.
    fn raw(&mut self, most: usize) -> Result<Option<(String, bool)>> {
        loop {
            if self.after_cr && self.used < self.text.len() {
                self.used += usize::from(self.text[self.used..].starts_with('\n'));
                self.after_cr = false;
            }
            let (rest, cr) = (&self.text[self.used..], self.cr_ends_lines != Some(false));
            let (len, skipped) =
                match rest.bytes().position(|byte| byte == b'\n' || cr && byte == b'\r') {
                    Some(at) if self.cr_ends_lines.is_none() => {
                        let (has_lf, far) = (rest[at..].contains('\n'), rest.len() - at > MAX_LINE);
                        if has_lf || far || !self.fill() {
                            self.cr_ends_lines = Some(!has_lf);
                        }
                        continue;
                    }
                    Some(at) => (at, 1),
                    None if rest.len() > most => (cut(rest), 0),
                    None if self.end.is_none() => {
                        self.fill();
                        continue;
                    }
                    None => return self.last(),
                };
            let text = rest[..len].to_owned();
            self.after_cr = rest[len..].starts_with('\r');
            self.lone_crs += count_lone_crs(&text);
            self.used += len + skipped;
            self.lines += usize::from(!self.line.is_open);
            self.line.is_open = skipped == 0;
            return Ok(Some((text, skipped == 1)));
        }
    }

    /// What is left once the source has ended: a last line without its end, an error, or nothing.
    fn last(&mut self) -> Result<Option<(String, bool)>> {
        let (text, open) = (self.text.split_off(self.used), std::mem::take(&mut self.line.is_open));
        self.lines += usize::from(!open);
        match self.end.replace(End::Finished) {
            Some(End::Failed(cause)) => Err(Error::io(&self.name)(cause)),
            Some(End::Malformed(encoding)) => Err(self.not_text(Some(encoding))),
            Some(End::ZeroByte) => Err(self.not_text(None)),
            _ => {
                self.lone_crs += count_lone_crs(&text);
                Ok((open || !text.is_empty()).then_some((text, true)))
            }
        }
    }

    /// The error for bytes that are not in `encoding`, or without one for a zero byte.
    fn not_text(&self, encoding: Option<&str>) -> Error {
        if let Some(format) = &self.source.foreign {
            return Error::format(&self.name, format);
        }
        let replace = "replace bad bytes with `TextReader::replace_bad_bytes`";
        self.error(match encoding {
            None => format!(
                "has a zero byte; if the file is UTF-16, say so with `TextReader::encoding`, and \
                 otherwise {replace}"
            ),
            Some(name) if self.source.has_more_than_ascii || name != "UTF-8" => format!(
                "is not {name}; if that is the file's encoding, {replace}, and otherwise name its \
                 own with `TextReader::encoding`"
            ),
            Some(name) => format!(
                "is not {name}; if the file has another encoding, name it, as in \
                 `TextReader::encoding(\"latin1\")`, and otherwise {replace}"
            ),
        })
    }

    pub(crate) fn piece(&mut self, keep_whitespace: bool) -> Result<Option<Piece>> {
        let Some((raw, ends_line)) = self.raw(PIECE)? else { return Ok(None) };
        if keep_whitespace {
            let text = clean_but_for_whitespace(&raw);
            return Ok(Some(Piece { text, ends_line, continues_word: false }));
        }
        let LineSoFar { is_open, has_text, owes_space } = self.line;
        let mut text = clean(&raw);
        let owed = owes_space || raw.starts_with(char::is_whitespace);
        if has_text && owed && !text.is_empty() {
            text.insert(0, ' ');
        }
        let still_owed = raw.ends_with(char::is_whitespace) || owed && text.is_empty();
        self.line.has_text = is_open && (has_text || !text.is_empty());
        self.line.owes_space = is_open && still_owed;
        Ok(Some(Piece { text, ends_line, continues_word: has_text && !owed }))
    }

    /// The next line, before it is cleaned.
    pub(crate) fn raw_line(&mut self) -> Result<Option<String>> {
        match self.raw(MAX_LINE)? {
            Some((text, ended)) if !ended || text.len() > MAX_LINE => {
                self.used = self.text.len();
                self.end = Some(End::Finished);
                self.line = LineSoFar::default();
                Err(self.error(format!("is longer than the limit of {MAX_LINE} bytes")))
            }
            line => Ok(line.map(|(text, _)| text)),
        }
    }

    /// The fields of the next line of a tab-separated file, such as CoNLL-U. A blank line has none.
    pub fn next_fields(&mut self) -> Result<Option<Vec<String>>> {
        let Some(line) = self.raw_line()? else { return Ok(None) };
        let fields: Vec<_> = line.split('\t').map(clean).collect();
        Ok(Some(if fields.iter().all(String::is_empty) { Vec::new() } else { fields }))
    }

    /// The two sides of the next line of a tab-separated file. A blank line is two empty sides.
    ///
    /// # Errors
    /// If the line has another count of fields, or lacks one of the chosen [columns](Self::columns).
    pub fn next_pair(&mut self) -> Result<Option<[String; 2]>> {
        let Some(mut fields) = self.next_fields()? else { return Ok(None) };
        if fields.is_empty() {
            return Ok(Some(Default::default()));
        }
        if let Some(columns @ [source, target]) = self.columns {
            let (needed, count) = (source.max(target), fields.len());
            if count < needed {
                let reason = format!("should have {needed} tab-separated fields, and has {count}");
                return Err(self.error(reason));
            }
            return Ok(Some(columns.map(|column| fields[column - 1].clone())));
        }
        if fields.len() != 2 {
            fields.retain(|field| !field.is_empty());
        }
        let count = fields.len();
        let advice = if count > 2 { "; choose two, as in `TextReader::columns(1, 2)`" } else { "" };
        let pair = fields.try_into().map_err(|_| {
            self.error(format!("should have 2 tab-separated fields, and has {count}{advice}"))
        })?;
        Ok(Some(pair))
    }
}

impl Drop for TextReader<'_> {
    fn drop(&mut self) {
        let (name, Decoding { replaced, foreign, .. }) = (self.name.display(), &self.source);
        if *replaced > 0 {
            let hint = foreign.as_ref().map_or(String::new(), |format| format!("; it {format}"));
            warn(format_args!("{name}: bad bytes replaced by U+FFFD: {replaced}{hint}"));
        }
        if self.lone_crs > 0 {
            warn(format_args!(
                "{name}: lone CRs read as spaces: {}; if they end lines, change them to LF",
                self.lone_crs
            ));
        }
    }
}

/// Those at the end of a line are part of its line end.
fn count_lone_crs(line: &str) -> usize {
    line.trim_end_matches('\r').matches('\r').count()
}

/// Where to cut text that has no line end: at its last space, or failing that before its last whole character.
fn cut(text: &str) -> usize {
    let near_end = || text.char_indices().rev().take_while(|(at, _)| *at > text.len() / 2);
    let whole = || {
        near_end().find(|&(_, c)| !is_combining_mark(c) && !('\u{1160}'..='\u{11ff}').contains(&c))
    };
    near_end().find(|(_, c)| c.is_whitespace()).or_else(whole).map_or(text.len(), |(at, _)| at)
}

impl Iterator for TextReader<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        self.raw_line().transpose().map(|line| line.map(|line| clean(&line)))
    }
}

impl std::fmt::Debug for TextReader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("TextReader").field("name", &self.name).finish_non_exhaustive()
    }
}
