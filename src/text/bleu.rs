//! Corpus-level BLEU (Papineni et al. 2002).

use std::collections::HashMap;

const ORDERS: usize = 4;

/// BLEU over a corpus with one reference, on words between spaces: sacreBLEU's with `--tokenize none`.
///
/// ```
/// let mut bleu = packrnn::text::Bleu::new();
/// bleu.add("a cat sat on the mat", "a cat sat on the mat");
/// assert_eq!(bleu.score(), 100.0);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bleu {
    matched: [usize; ORDERS],
    proposed: [usize; ORDERS],
    reference_words: usize,
}

impl Bleu {
    /// No sentences yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts one translation against its reference.
    pub fn add(&mut self, hypothesis: &str, reference: &str) {
        let [hypothesis, reference] =
            [hypothesis, reference].map(|text| text.split_whitespace().collect::<Vec<_>>());
        self.reference_words += reference.len();
        for order in 0..ORDERS {
            let mut left = HashMap::<_, usize>::new();
            for gram in reference.windows(order + 1) {
                *left.entry(gram).or_default() += 1;
            }
            for gram in hypothesis.windows(order + 1) {
                self.proposed[order] += 1;
                if let Some(count @ 1..) = left.get_mut(gram) {
                    *count -= 1;
                    self.matched[order] += 1;
                }
            }
        }
    }

    /// From 0 to 100. The k-th order without a match counts as 1/2<sup>k</sup> of one.
    pub fn score(&self) -> f64 {
        if self.matched[0] == 0 || self.proposed.contains(&0) {
            return 0.0;
        }
        let (mut log_precisions, mut smoothed) = (0.0, 1.0);
        for (&matched, &proposed) in self.matched.iter().zip(&self.proposed) {
            smoothed /= if matched == 0 { 2.0 } else { 1.0 };
            log_precisions +=
                (if matched == 0 { smoothed } else { matched as f64 } / proposed as f64).ln();
        }
        let log_brevity = (1.0 - self.reference_words as f64 / self.proposed[0] as f64).min(0.0);
        100.0 * (log_brevity + log_precisions / ORDERS as f64).exp()
    }
}
