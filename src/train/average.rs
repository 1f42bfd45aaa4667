//! The running mean of a model's weights.

use crate::device::HOST;
use crate::error::{check_probability, check_shape};
use crate::param::distinct_params;
use crate::primitives::Binary;
use crate::{Module, Result, Weights, ops};

/// The mean of a model's weights over the steps at which it was updated: a plain one, as for
/// averaged SGD, or an [exponential](Self::exponential) one.
#[derive(Clone, Debug, Default)]
pub struct WeightAverage {
    mean: Weights,
    count: u64,
    decay: Option<f32>,
}

impl WeightAverage {
    /// The mean of nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// An average that goes on from an earlier one's [`Self::weights`] and [`Self::count`].
    pub fn resume(weights: Weights, count: u64) -> Self {
        Self { mean: weights, count, decay: None }
    }

    /// Makes each update after the first `mean = decay * mean + (1 - decay) * weights`. A decay of 0.999
    /// is usual. Give it again after [`Self::resume`].
    #[must_use]
    pub fn exponential(self, decay: f32) -> Self {
        Self { decay: Some(decay), ..self }
    }

    /// Takes in the model's current weights.
    ///
    /// # Errors
    /// If the decay is not from 0 to 1, a parameter has another shape than before, or a GPU is out of
    /// memory. Nothing changes then.
    pub fn update(&mut self, model: &(impl Module + ?Sized)) -> Result<()> {
        check_probability("decay", self.decay.unwrap_or(0.0))?;
        let params = distinct_params(model);
        for (name, param) in &params {
            if let Some(mean) = self.mean.get(name) {
                check_shape(name, param.shape(), mean.shape())?;
            }
        }
        let count = self.count.saturating_add(1);
        let towards =
            Binary::MoveTowards(self.decay.map_or((count as f32).recip(), |decay| 1.0 - decay));
        let (on_host, on_gpus): (Vec<_>, Vec<_>) =
            params.into_iter().partition(|(_, param)| param.value().location() == HOST);
        // A GPU may run out of memory, so its new means are all made before any is kept.
        let mut means = Vec::new();
        for (name, param) in on_gpus {
            let earlier =
                self.mean.get(&name).unwrap_or(param.value()).to_device(param.device())?;
            means.push((name, ops::binary(towards, earlier, param.value())?));
        }
        self.mean.extend(means);
        // On the host, a mean that is taken out is updated in place.
        for (name, param) in on_host {
            let earlier =
                self.mean.remove(&name).unwrap_or_else(|| param.value().clone()).moved_to(HOST)?;
            self.mean.insert(name, ops::binary(towards, earlier, param.value())?);
        }
        self.count = count;
        Ok(())
    }

    /// The mean so far, for [`Module::load_weights`].
    pub fn weights(&self) -> &Weights {
        &self.mean
    }

    /// How many updates the mean is over.
    pub fn count(&self) -> u64 {
        self.count
    }
}
