//! The settings for training that both models have.

use serde::{Deserialize, Serialize};

use crate::error::{check_positive, ensure};
use crate::train::Algorithm;
use crate::{Optimizer, Result};

/// How the learning rate falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decay {
    /// It does not.
    Constant,
    /// It is multiplied by the decay factor for each epoch after the first [`Recipe::decay_after`].
    Epochs,
    /// It is multiplied by the decay factor after each validation that is no better than the best, or
    /// only after more than [`Recipe::decay_patience`] of them in a row.
    Plateau,
}

/// What makes one validation better than another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// A lower perplexity.
    #[default]
    Perplexity,
    /// A translator's higher BLEU. Between equals, the perplexity decides.
    Bleu,
    /// The same with chrF.
    Chrf,
}

/// How a model is optimised. Where there is no validation text, the training loss takes its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// The optimiser.
    pub optimizer: Algorithm,
    /// The learning rate, on the mean loss of an update's tokens. A resumed run may lower it.
    pub rate: f32,
    /// SGD's momentum.
    pub momentum: f32,
    /// The weight decay.
    pub weight_decay: f32,
    /// The most that the gradient's norm may be.
    pub clip_norm: Option<f32>,
    /// The steps over which the rate rises at first.
    pub warm_up: usize,
    /// How the rate changes.
    pub decay: Decay,
    /// See [`Decay`].
    pub decay_factor: f32,
    /// See [`Decay`].
    pub decay_after: usize,
    /// The weights are averaged from the time that the validation loss is worse than it was at some
    /// point more than this many validations before (Merity et al. 2017).
    pub average_after: Option<usize>,
    /// Whether the result is the model that validated best, and not the last.
    pub keep_best: bool,
    /// The seed of the batches and the dropout masks.
    pub seed: u64,
    /// The batches whose gradients are summed for one update. An epoch's last update may have fewer.
    #[serde(default = "one")]
    pub accumulate: usize,
    /// What the best model, the plateau and the patience go by.
    #[serde(default)]
    pub best_by: Metric,
    /// The passes over the data. This and the settings below may change when a run is resumed.
    pub epochs: usize,
    /// The updates in all after which to stop early.
    pub steps: Option<usize>,
    /// The validations in a row without a better result after which to stop early.
    pub patience: Option<usize>,
    /// See [`Decay::Plateau`]. The count starts again after each fall of the rate.
    #[serde(default)]
    pub decay_patience: usize,
    /// The updates between validations. Without it, the model is validated after each epoch.
    pub valid_every: Option<usize>,
    /// Keeps the models of this many of the latest validations, as [`Run::checkpoints`](super::Run::checkpoints).
    pub keep: Option<usize>,
    /// Says that the model is trained already. It is validated before the first step, so that a worse
    /// one cannot be the result, and the run notes how much of the text is unknown to it. The plateau and
    /// the patience do not count that validation, since fine-tuning often gets worse before it gets better.
    #[serde(default)]
    pub fine_tune: bool,
}

fn one() -> usize {
    1
}

/// Adam at 0.001 for 10 epochs, clipped at 5, with the rate halved on a plateau and the best model kept.
impl Default for Recipe {
    fn default() -> Self {
        Self {
            optimizer: Algorithm::Adam,
            rate: 1e-3,
            momentum: 0.0,
            weight_decay: 0.0,
            clip_norm: Some(5.0),
            warm_up: 0,
            decay: Decay::Plateau,
            decay_factor: 0.5,
            decay_after: 0,
            average_after: None,
            keep_best: true,
            seed: 1,
            accumulate: 1,
            best_by: Metric::Perplexity,
            epochs: 10,
            steps: None,
            patience: None,
            decay_patience: 0,
            valid_every: None,
            keep: None,
            fine_tune: false,
        }
    }
}

impl Recipe {
    pub(super) fn build_optimizer(&self) -> Result<Optimizer> {
        check_positive("epochs", self.epochs)?;
        check_positive("steps", self.steps.unwrap_or(1))?;
        check_positive("patience", self.patience.unwrap_or(1))?;
        check_positive("accumulate", self.accumulate)?;
        check_positive("valid_every", self.valid_every.unwrap_or(1))?;
        check_positive("keep", self.keep.unwrap_or(1))?;
        let clip = self.clip_norm.unwrap_or(1.0);
        ensure(clip > 0.0 && clip.is_finite(), "clip_norm", "a positive number", clip)?;
        ensure(
            self.decay_factor > 0.0 && self.decay_factor <= 1.0,
            "decay_factor",
            "above 0, and at most 1",
            self.decay_factor,
        )?;
        Ok(Optimizer::new(self.optimizer, self.rate, self.weight_decay).momentum(self.momentum))
    }
}
