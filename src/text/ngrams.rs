//! The count that BLEU and chrF share.

use std::collections::HashMap;
use std::hash::Hash;

/// The n-grams of one length, summed over a corpus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ngrams {
    pub in_hypotheses: usize,
    pub in_references: usize,
    /// Those of the hypotheses that are in their reference, each at most as often as it is there.
    pub matched: usize,
}

impl Ngrams {
    pub fn add<T: Hash + Eq>(&mut self, n: usize, hypothesis: &[T], reference: &[T]) {
        let mut left = HashMap::<_, usize>::new();
        for gram in reference.windows(n) {
            self.in_references += 1;
            *left.entry(gram).or_default() += 1;
        }
        for gram in hypothesis.windows(n) {
            self.in_hypotheses += 1;
            if let Some(count @ 1..) = left.get_mut(gram) {
                *count -= 1;
                self.matched += 1;
            }
        }
    }
}
