//! Learning a vocabulary while its text is read.

use std::collections::HashMap;

use super::limits::MAX_VOCABULARY;
use super::subwords::Subwords;
use super::{Unit, Vocabulary, VocabularyConfig};
use crate::Result;
use crate::error::ensure;
use crate::warn::warn;

const END: u32 = Vocabulary::END;
const DEFAULT_SUBWORDS: usize = 8000;
/// The words of a long line that are given to the tokenizer at a time.
const PIECE: usize = 4096;

/// Gives every word or character an id as it comes. The final ids replace those at the end.
#[derive(Debug)]
pub(super) struct Learner {
    pub config: VocabularyConfig,
    seen: HashMap<String, u32>,
}

impl Learner {
    pub fn new(config: VocabularyConfig) -> Self {
        Self { config, seen: HashMap::new() }
    }

    pub fn encode_into(&mut self, clean: &str, ids: &mut Vec<u32>) -> Result<()> {
        if self.config.unit == Unit::Subwords && self.config.keep_whitespace {
            // Each word keeps the space before it, so the words add up to the text.
            let mut start = 0;
            for word in clean.as_bytes().chunk_by(|_, &next| next != b' ') {
                ids.push(self.id(&clean[start..start + word.len()]));
                start += word.len();
            }
        } else {
            ids.extend(self.config.unit.split(clean).map(|token| self.id(token)));
        }
        let has_room = self.seen.len() < MAX_VOCABULARY;
        ensure(has_room, "corpus", format_args!("under {MAX_VOCABULARY} different tokens"), "more")
    }

    fn id(&mut self, token: &str) -> u32 {
        if let Some(&id) = self.seen.get(token) {
            return id;
        }
        let id = self.seen.len() as u32 + 2;
        self.seen.insert(token.into(), id);
        id
    }

    /// Returns the vocabulary, and turns `ids` into its ids.
    pub fn finish(self, ids: &mut Vec<u32>) -> Result<Vocabulary> {
        let Self { config, seen } = self;
        let (usual, most) = match config.unit {
            Unit::Subwords => (DEFAULT_SUBWORDS, 1 << 20),
            _ => (MAX_VOCABULARY, MAX_VOCABULARY),
        };
        let size = config.max_size.unwrap_or(usual);
        let expected = format!("3 to {most}");
        ensure((3..=most).contains(&size), "the vocabulary's size", expected, size)?;
        let mut tokens = vec![String::new(); seen.len() + 2];
        for (token, id) in seen {
            tokens[id as usize] = token;
        }
        match config.unit {
            Unit::Subwords => learn_subwords(ids, &tokens, size, &config),
            _ => keep_commonest(ids, tokens, size, &config),
        }
    }
}

fn keep_commonest(
    ids: &mut [u32],
    mut tokens: Vec<String>,
    size: usize,
    config: &VocabularyConfig,
) -> Result<Vocabulary> {
    let mut counts = vec![0; tokens.len()];
    for &id in ids.iter() {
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
    for id in ids {
        *id = renamed[*id as usize];
    }
    let kept = kept.into_iter().map(|id| std::mem::take(&mut tokens[id]));
    let vocabulary = Vocabulary::new(config.unit, kept)?;
    if config.keep_whitespace { vocabulary.keeping_whitespace() } else { Ok(vocabulary) }
}

/// Learns subwords from a text that is held as ids of `words`, and encodes it again.
fn learn_subwords(
    ids: &mut Vec<u32>,
    words: &[String],
    size: usize,
    config: &VocabularyConfig,
) -> Result<Vocabulary> {
    let between_words = if config.keep_whitespace { "" } else { " " };
    let pieces = || {
        let lines = ids[1..].split_inclusive(|&id| id == END);
        lines.flat_map(|line| line.chunks(PIECE)).map(|piece| {
            let own = piece.iter().filter(|&&id| id != END).map(|&id| words[id as usize].as_str());
            (own.collect::<Vec<_>>().join(between_words), piece.ends_with(&[END]))
        })
    };
    let texts = pieces().map(|(text, _)| text);
    let subwords = Subwords::learn(texts, size - 2, config.min_count, config.keep_whitespace)?;
    let mut vocabulary = Vocabulary::of_subwords(subwords)?;
    if config.keep_whitespace {
        vocabulary = vocabulary.keeping_whitespace()?;
    }
    if vocabulary.size() > size {
        let smallest = if config.keep_whitespace { "byte" } else { "of the text's characters" };
        warn(format_args!(
            "the vocabulary has {} subwords and not {size}, since each {smallest} needs one",
            vocabulary.size()
        ));
    }
    let mut encoded = vec![END];
    for (text, ends_line) in pieces() {
        make_room(&mut encoded, &text)?;
        vocabulary.encode_into(&text, &mut encoded)?;
        encoded.extend(ends_line.then_some(END));
    }
    encoded.shrink_to_fit();
    *ids = encoded;
    Ok(vocabulary)
}

/// Makes room for the ids of `text`, which has about one token for each byte at most.
pub(super) fn make_room(ids: &mut Vec<u32>, text: &str) -> Result<()> {
    // A vector that grows doubles its room.
    let doubled = 2 * ids.capacity();
    ids.try_reserve(text.len() + 2).map_err(|_| crate::Error::memory::<u32>(&[doubled]))
}
