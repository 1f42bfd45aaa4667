//! The settings that both models' training shares.

use serde::{Deserialize, Serialize};

use crate::error::{check_positive, ensure};
use crate::{Optimizer, Result};

/// Which [`Optimizer`] a [`Recipe`] uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// [`Optimizer::sgd`].
    Sgd,
    /// [`Optimizer::adam`].
    Adam,
    /// [`Optimizer::adamw`].
    Adamw,
    /// [`Optimizer::lazy_adam`].
    LazyAdam,
}

/// What happens to the learning rate at the end of an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decay {
    /// Nothing.
    Constant,
    /// It is multiplied by the decay factor for each epoch after the first [`Recipe::decay_after`].
    Epochs,
    /// It is multiplied by the decay factor if validation is no better than its best.
    Plateau,
    /// It stays, and the weights are averaged from the time that validation is worse than it was
    /// at some point more than [`Recipe::decay_after`] epochs before (Merity et al. 2017).
    Averaging,
}

/// How a model is optimised. Where there is no validation text, the training loss takes its place.
#[derive(Clone, Debug, PartialEq, Serialize)]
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
    /// The most that the gradient's norm may be, or 0 for no clipping.
    pub clip: f32,
    /// The steps over which the rate rises at first.
    pub warm_up: usize,
    /// How the rate changes.
    pub decay: Decay,
    /// See [`Decay`].
    pub decay_factor: f32,
    /// See [`Decay`].
    pub decay_after: usize,
    /// Whether the result is the model that validated best, and not the last.
    pub keep_best: bool,
    /// The seed of the batches and the dropout masks.
    pub seed: u64,
    /// The passes over the data. This and the next two may change when a run is resumed.
    #[serde(skip)]
    pub epochs: usize,
    /// The updates in all after which to stop early.
    #[serde(skip)]
    pub steps: Option<usize>,
    /// The epochs without a better validation after which to stop early.
    #[serde(skip)]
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
            clip: 5.0,
            warm_up: 0,
            decay: Decay::Plateau,
            decay_factor: 0.5,
            decay_after: 0,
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
        crate::error::check_non_negative("clip", self.clip)?;
        ensure(
            self.decay_factor > 0.0 && self.decay_factor <= 1.0,
            "decay_factor",
            "above 0, and at most 1",
            self.decay_factor,
        )?;
        let new = match self.optimizer {
            Algorithm::Sgd => Optimizer::sgd,
            Algorithm::Adam => Optimizer::adam,
            Algorithm::Adamw => Optimizer::adamw,
            Algorithm::LazyAdam => Optimizer::lazy_adam,
        };
        Ok(new(self.rate).momentum(self.momentum).weight_decay(self.weight_decay))
    }

    /// The factor on the rate after epochs with these validation losses.
    pub(super) fn rate_factor(&self, history: &[f64]) -> f32 {
        let cuts = match self.decay {
            Decay::Epochs => (history.len() + 1).saturating_sub(self.decay_after.max(1)),
            Decay::Plateau => {
                (0..history.len()).filter(|&epoch| !is_best(&history[..=epoch])).count()
            }
            Decay::Constant | Decay::Averaging => 0,
        };
        self.decay_factor.powf(cuts as f32)
    }

    /// Whether the weights are averaged after epochs with these validation losses.
    pub(super) fn averages(&self, history: &[f64]) -> bool {
        let triggers = |epoch: usize| {
            history[..epoch.saturating_sub(self.decay_after)]
                .iter()
                .any(|&earlier| history[epoch] > earlier)
        };
        self.decay == Decay::Averaging && (0..history.len()).any(triggers)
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
