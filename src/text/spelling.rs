//! The text of ids, as they come one by one.

use unicode_normalization::char::is_combining_mark;

use super::vocabulary::{Unit, Vocabulary};
use crate::Result;

/// The earlier ids that are spelled again with each new one. How a subword is spelled depends on its
/// neighbours, which may hold the other bytes of a character or an accent.
const CONTEXT: usize = 32;
/// The most characters that wait for the next id.
const MAX_HELD: usize = 8;

/// Gives out the text of [`Vocabulary::decode`] in parts, each as soon as no later id can change it.
pub(crate) struct Spelling<'a> {
    vocabulary: &'a Vocabulary,
    recent: Vec<u32>,
    /// The characters of the text of `recent` that have been given out.
    given: usize,
}

impl<'a> Spelling<'a> {
    pub fn new(vocabulary: &'a Vocabulary) -> Self {
        Self { vocabulary, recent: Vec::new(), given: 0 }
    }

    /// The text that is new, now that `ids` have come.
    pub fn push(&mut self, ids: &[u32]) -> Result<String> {
        self.recent.extend(ids);
        let text = self.vocabulary.decode(&self.recent)?;
        let mut new: Vec<char> = text.chars().skip(self.given).collect();
        let held = self.count_unsettled(&new);
        new.truncate(new.len() - held);
        self.given += new.len();
        if self.recent.len() > 2 * CONTEXT {
            self.recent.drain(..self.recent.len() - CONTEXT);
            let kept = self.vocabulary.decode(&self.recent)?.chars().count();
            self.given = kept.saturating_sub(held);
        }
        Ok(new.into_iter().collect())
    }

    /// The text that was still held back.
    pub fn finish(self) -> Result<String> {
        Ok(self.vocabulary.decode(&self.recent)?.chars().skip(self.given).collect())
    }

    /// The last characters that may still change: a letter may get an accent, and U+FFFD may be the
    /// first bytes of another character.
    fn count_unsettled(&self, text: &[char]) -> usize {
        if self.vocabulary.unit() != Unit::Subwords || text.last() == Some(&'\n') {
            return 0;
        }
        let is_part = |c: char| c == char::REPLACEMENT_CHARACTER || is_combining_mark(c);
        let parts = text.iter().rev().take_while(|&&c| is_part(c)).count();
        (parts + 1).min(text.len()).min(MAX_HELD)
    }
}

#[cfg(feature = "tokenizers")]
#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rng;
    use crate::text::corpus::CorpusBuilder;
    use crate::text::vocabulary::VocabularyConfig;

    #[test]
    fn the_parts_add_up_to_the_whole_text() -> Result<()> {
        let rng = &mut Rng::new(1);
        let kinds = [
            (Unit::Words, false),
            (Unit::Characters, true),
            (Unit::Subwords, false),
            (Unit::Subwords, true),
        ];
        for (unit, keep_whitespace) in kinds {
            let config =
                VocabularyConfig { unit, keep_whitespace, max_size: Some(270), min_count: 0 };
            let mut builder = CorpusBuilder::learning(config);
            builder.push_line("  fünf \u{301} e, 猫と犬\tcats 🐈 .")?;
            let corpus = builder.finish()?;
            let vocabulary = corpus.vocabulary();
            let mut ids = corpus.ids().repeat(20);
            ids.extend((0..2000).map(|_| rng.below(vocabulary.size()) as u32));
            let (mut spelling, mut text) = (Spelling::new(vocabulary), String::new());
            for &id in &ids {
                text += &spelling.push(&[id])?;
            }
            let rest = spelling.finish()?;
            assert!(rest.chars().count() <= MAX_HELD);
            assert_eq!(text + &rest, vocabulary.decode(&ids)?, "{unit:?}");
        }
        Ok(())
    }
}
