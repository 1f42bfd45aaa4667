//! The summed log-probability of some tokens.

use serde::{Deserialize, Serialize};

/// How well a model predicts some tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Likelihood {
    /// The count of tokens, each line's `<eos>` included.
    pub tokens: usize,
    /// The sum of the natural logarithms of their probabilities.
    pub log_probability: f64,
}

impl Likelihood {
    /// The mean cross-entropy, or 0 for no tokens.
    pub fn loss(&self) -> f64 {
        -self.log_probability / self.tokens.max(1) as f64
    }

    /// `e` to the power of the loss.
    pub fn perplexity(&self) -> f64 {
        self.loss().exp()
    }

    pub(crate) fn add(&mut self, tokens: usize, summed_loss: f64) {
        self.tokens += tokens;
        self.log_probability -= summed_loss;
    }
}
