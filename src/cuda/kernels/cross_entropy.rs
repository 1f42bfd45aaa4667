//! Softmax and cross-entropy, fused.

use std::ops::Range;

use crate::Result;
use crate::cuda::launch::Work;
use crate::cuda::{Array, Gpu, Matrix};
use crate::primitives::Labels;

/// The losses of all tokens, and what they are computed from.
pub struct CrossEntropy<'a> {
    labels: &'a Labels,
    classes: Array,
    class_weights: Option<Array>,
    losses: Array,
    d_losses: Option<Array>,
}

impl<'a> CrossEntropy<'a> {
    pub fn new(
        gpu: &'static Gpu,
        labels: &'a Labels,
        losses: Array,
        d_losses: Option<Array>,
    ) -> Result<Self> {
        let weights = labels.class_weights.as_ref();
        let class_weights = weights.map(|weights| Array::of_floats(gpu, weights)).transpose()?;
        let classes = Array::of_indices(gpu, &labels.classes)?;
        Ok(Self { labels, classes, class_weights, losses, d_losses })
    }

    /// Writes the losses of some tokens, whose logits are `scores` plus any `bias`. If there is a
    /// gradient of the losses, that of the logits replaces the scores.
    pub fn run(&self, tokens: Range<usize>, scores: &Matrix, bias: Option<&Array>) -> Result<()> {
        let d_losses = self.d_losses.as_ref().map(|all| all.slice(tokens.clone()));
        scores.gpu().launch(
            "cross_entropy",
            Work::Blocks(tokens.len()),
            &[
                &self.losses.slice(tokens.clone()),
                scores,
                &bias,
                &d_losses.as_ref(),
                &self.classes.slice(tokens),
                &self.class_weights.as_ref(),
                &self.labels.own_fraction,
                &self.labels.spread_to_each,
                &self.labels.spread_in_all,
            ],
        )
    }
}
