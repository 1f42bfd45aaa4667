//! Corpus-level chrF (Popović 2015).

use super::ngrams::Ngrams;
use super::tokenize::is_space;

const ORDERS: usize = 6;
/// Recall counts this many times as much as precision.
const BETA: f64 = 2.0;

/// The F-score of character n-grams over a corpus with one reference: sacreBLEU's default, `chrF2`.
/// It ignores white space, so it suits every script.
///
/// ```
/// let mut chrf = packrnn::text::Chrf::new();
/// chrf.add("a cat sat", "a cat sits");
/// assert_eq!(chrf.score().round(), 43.0);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chrf {
    orders: [Ngrams; ORDERS],
}

impl Chrf {
    /// No sentences yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts one translation against its reference.
    pub fn add(&mut self, hypothesis: &str, reference: &str) {
        let [hypothesis, reference] = [hypothesis, reference]
            .map(|text| text.chars().filter(|&c| !is_space(c)).collect::<Vec<_>>());
        // An order that is longer than the reference does not count against the translation.
        for (n, ngrams) in (1..=reference.len()).zip(&mut self.orders) {
            ngrams.add(n, &hypothesis, &reference);
        }
    }

    /// From 0 to 100.
    pub fn score(&self) -> f64 {
        let (mut precisions, mut recalls, mut orders) = (0.0, 0.0, 0.0);
        for ngrams in self.orders.iter().filter(|ngrams| ngrams.in_hypotheses > 0) {
            precisions += ngrams.matched as f64 / ngrams.in_hypotheses as f64;
            recalls += ngrams.matched as f64 / ngrams.in_references as f64;
            orders += 1.0;
        }
        if precisions == 0.0 {
            return 0.0;
        }
        let (precision, recall) = (precisions / orders, recalls / orders);
        100.0 * (1.0 + BETA * BETA) * precision * recall / (BETA * BETA * precision + recall)
    }
}
