//! What the trainer keeps while it runs.

use std::time::Instant;

use serde_json::Value;

use super::{Recipe, Run, Task};
use crate::train::WeightAverage;
use crate::train::schema::Position;
use crate::{Error, Module, Optimizer, Result, Rng, Weights};

pub(super) struct Trainer<'a, 'r, T: Task> {
    pub model: &'a mut T::Model,
    pub task: T,
    pub recipe: &'a Recipe,
    pub run: &'a mut Run<'r>,
    pub optimizer: Optimizer,
    pub settings: Value,
    pub average: WeightAverage,
    /// The weights that validated best, if they are to be kept.
    pub best: Weights,
    pub at: Position,
    pub last_save: Instant,
    /// Whether the latest save was put off.
    pub owes_save: bool,
    /// Whether the model has been validated since the last step, and not saved yet.
    pub owes_kept_checkpoint: bool,
}

impl<T: Task> Trainer<'_, '_, T> {
    /// The model as it would be validated now.
    pub fn current(&self) -> Result<T::Model> {
        let mut model = self.model.clone();
        if self.average.count() > 0 {
            model.load_weights(self.average.weights())?;
        }
        Ok(model)
    }

    /// The best weights if they are kept, and otherwise the current ones.
    pub fn result(&self) -> Result<Weights> {
        Ok(if self.best.is_empty() { self.current()?.weights() } else { self.best.clone() })
    }
}

/// A generator for one purpose at one point of a run. With these no generator needs saving.
pub(super) fn generator(seed: u64, path: &[usize]) -> Rng {
    path.iter().fold(Rng::new(seed), |mut rng, &number| Rng::new(rng.bits() ^ number as u64))
}

pub(super) fn check_finite(
    finite: bool,
    step: usize,
    quantity: impl std::fmt::Display,
) -> Result<()> {
    if finite { Ok(()) } else { Err(Error::Diverged { step, quantity: quantity.to_string() }) }
}

/// Refuses a mean loss that is so large that the model is ruined, as well as one that is NaN.
pub(super) fn check_perplexity(loss: f64, step: usize, quantity: &str) -> Result<()> {
    check_finite(loss.exp().is_finite(), step, quantity)
}
