//! The settings for training that both models have.

use serde::{Deserialize, Serialize};

use crate::error::{check_positive, ensure};
use crate::train::{Algorithm, Plateau};
use crate::{Optimizer, Result};

/// What happens to the learning rate at the end of an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decay {
    /// Nothing.
    Constant,
    /// It is multiplied by the decay factor for each epoch after the first [`Recipe::decay_after`].
    Epochs,
    /// It is multiplied by the decay factor if validation is no better than its best.
    Plateau,
}

/// How a model is optimised. Where there is no validation text, the training loss takes its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// The optimiser.
    pub optimizer: Algorithm,
    /// The learning rate, on the mean loss of a batch's tokens.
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
    /// The weights are averaged from the time that validation is worse than it was at some point
    /// more than this many epochs before (Merity et al. 2017).
    pub average_after: Option<usize>,
    /// Whether the result is the model that validated best, and not the last.
    pub keep_best: bool,
    /// The seed of the batches and the dropout masks.
    pub seed: u64,
    /// The passes over the data. This and the next two may change when a run is resumed.
    pub epochs: usize,
    /// The updates in all after which to stop early.
    pub steps: Option<usize>,
    /// The epochs without a better validation after which to stop early.
    pub patience: Option<usize>,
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
            epochs: 10,
            steps: None,
            patience: None,
        }
    }
}

impl Recipe {
    pub(super) fn build_optimizer(&self) -> Result<Optimizer> {
        check_positive("epochs", self.epochs)?;
        check_positive("steps", self.steps.unwrap_or(1))?;
        check_positive("patience", self.patience.unwrap_or(1))?;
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

    /// The factor on the rate after epochs with these validation losses.
    pub(super) fn rate_factor(&self, history: &[f64]) -> f32 {
        match self.decay {
            Decay::Constant => 1.0,
            Decay::Epochs => {
                let cuts = (history.len() + 1).saturating_sub(self.decay_after.max(1));
                self.decay_factor.powf(cuts as f32)
            }
            Decay::Plateau => {
                let mut plateau = Plateau::new(self.decay_factor, 0).threshold(0.0);
                let mut factor = 1.0;
                for &loss in history {
                    factor = plateau.report(loss as f32);
                }
                factor
            }
        }
    }

    /// Whether the weights are averaged after epochs with these validation losses.
    pub(super) fn averages(&self, history: &[f64]) -> bool {
        let Some(wait) = self.average_after else { return false };
        let triggers = |(epoch, loss): (usize, &f64)| {
            history[..epoch.saturating_sub(wait)].iter().any(|earlier| loss > earlier)
        };
        history.iter().enumerate().any(triggers)
    }

    pub(super) fn is_out_of_patience(&self, history: &[f64]) -> bool {
        let waited =
            (1..=history.len()).rev().take_while(|&epochs| !is_best(&history[..epochs])).count();
        self.patience.is_some_and(|patience| waited >= patience)
    }
}

/// Whether the last loss is below all the others.
pub(super) fn is_best(history: &[f64]) -> bool {
    history.split_last().is_some_and(|(last, earlier)| earlier.iter().all(|loss| last < loss))
}
