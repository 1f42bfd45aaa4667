//! Corpus-level BLEU (Papineni et al. 2002).

use super::ngrams::Ngrams;
use super::tokenize::{Tokenize, is_space};

const ORDERS: usize = 4;
/// In a script without spaces, tokens that are longer than this on average are phrases and not words.
const LONGEST_MEAN_WORD: usize = 5;

/// BLEU over a corpus with one reference, as sacreBLEU computes it.
///
/// ```
/// use packrnn::text::{Bleu, Tokenize};
///
/// let mut bleu = Bleu::with(Tokenize::V13a);
/// bleu.add("A cat sat on the mat .", "A cat sat on the mat.");
/// assert_eq!(bleu.score(), 100.0);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bleu {
    tokenize: Tokenize,
    orders: [Ngrams; ORDERS],
    /// The references' characters other than spaces, and those of them in scripts without spaces.
    characters: usize,
    unspaced_characters: usize,
}

impl Default for Bleu {
    fn default() -> Self {
        Self::new()
    }
}

impl Bleu {
    /// No sentences yet. Tokens are the words between spaces, as with [`Tokenize::None`].
    pub fn new() -> Self {
        Self::with(Tokenize::None)
    }

    /// No sentences yet, and this tokeniser.
    pub fn with(tokenize: Tokenize) -> Self {
        Self { tokenize, orders: Default::default(), characters: 0, unspaced_characters: 0 }
    }

    /// Counts one translation against its reference.
    pub fn add(&mut self, hypothesis: &str, reference: &str) {
        self.characters += reference.chars().filter(|&c| !is_space(c)).count();
        self.unspaced_characters += reference.chars().filter(|&c| is_unspaced(c)).count();
        let spaced = [hypothesis, reference].map(|text| self.tokenize.space_out(text));
        let [hypothesis, reference] = spaced
            .each_ref()
            .map(|text| text.split(is_space).filter(|token| !token.is_empty()).collect::<Vec<_>>());
        for (n, ngrams) in (1..).zip(&mut self.orders) {
            ngrams.add(n, &hypothesis, &reference);
        }
    }

    /// From 0 to 100. As in sacreBLEU's smoothing, the first n-gram order with no match counts as half
    /// a match, the next as a quarter, and so on.
    pub fn score(&self) -> f64 {
        let tokens = self.orders[0];
        if tokens.matched == 0 || self.orders[ORDERS - 1].in_hypotheses == 0 {
            return 0.0;
        }
        let (mut log_precisions, mut smoothed) = (0.0, 1.0);
        for ngrams in self.orders {
            let mut matched = ngrams.matched as f64;
            if ngrams.matched == 0 {
                smoothed /= 2.0;
                matched = smoothed;
            }
            log_precisions += (matched / ngrams.in_hypotheses as f64).ln();
        }
        let log_brevity =
            (1.0 - tokens.in_references as f64 / tokens.in_hypotheses as f64).min(0.0);
        100.0 * (log_brevity + log_precisions / ORDERS as f64).exp()
    }

    /// Whether the tokeniser suits the references so far. It does not if none of them has four tokens,
    /// so that even perfect translations score 0, or if a script has no spaces, so that whole phrases
    /// become single tokens.
    pub fn is_meaningful(&self) -> bool {
        let has_phrases_for_tokens = 2 * self.unspaced_characters > self.characters
            && self.characters > LONGEST_MEAN_WORD * self.orders[0].in_references;
        self.orders[ORDERS - 1].in_references > 0 && !has_phrases_for_tokens
    }
}

/// Whether `c` is of a script that has no spaces between its words.
fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{e00}'..='\u{109f}' // Thai, Lao, Tibetan and Burmese
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{3001}'..='\u{30ff}' // East Asian punctuation, and kana
        | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{323af}' // Chinese characters
    )
}
