//! The part of training that differs between the models.

use serde::Serialize;

use super::Sample;
use crate::models::stored::Stored;
use crate::train::Cluster;
use crate::{Result, Rng, Tape, Var, Weights};

/// Enough steps for a state that grows without bound to overflow, and few enough for every save.
pub(in crate::models) const SAMPLE_TOKENS: usize = 1024;

/// One rank's forward pass over its part of a batch.
pub(in crate::models) struct Pass {
    /// What is minimised, summed over the tokens.
    pub objective: Var,
    /// The same without penalties. Reading it makes the host wait for a GPU.
    pub loss: Var,
    pub tokens: usize,
    /// A factor on this step's learning rate, the same on every rank.
    pub rate_factor: f32,
}

#[derive(Default)]
pub(in crate::models) struct Validation {
    pub loss: f64,
    pub bleu: Option<f64>,
    pub chrf: Option<f64>,
    pub samples: Vec<Sample>,
}

/// A recipe, and the fingerprints of the texts.
#[derive(Serialize)]
pub(in crate::models) struct TaskSettings<R> {
    pub recipe: R,
    pub training_text: String,
    pub validation_text: Option<String>,
}

/// What the loop needs to know of a model and its data.
pub(in crate::models) trait Task {
    type Model: Stored + Clone;
    /// A batch as it is planned, and this rank's part of it with the ids packed.
    type Batch;
    type Packed;

    /// Whatever must not change when a run is resumed.
    fn settings(&self) -> TaskSettings<impl Serialize>;

    /// One epoch's batches.
    fn plan(&self, rng: &mut Rng) -> Result<Vec<Self::Batch>>;

    fn pack(&self, batch: &Self::Batch, cluster: &Cluster) -> Result<Self::Packed>;

    fn forward(&mut self, tape: &Tape, model: &Self::Model, batch: Self::Packed) -> Result<Pass>;

    /// The mean loss on about [`SAMPLE_TOKENS`] of the training text, read as a user of the model
    /// would read it. It shows a model that is ruined although its weights are finite.
    fn sample_loss(&self, model: &Self::Model) -> Result<f64>;

    /// A measure of models, if there is a validation text.
    fn validator(&self) -> Option<impl Fn(&Self::Model) -> Result<Validation>>;

    /// This rank's rows of any state that passes from batch to batch.
    fn carried(&self) -> Weights {
        Weights::default()
    }

    /// Takes over the [carried](Self::carried) rows of all ranks.
    fn carry(&mut self, _: &Weights) -> Result<()> {
        Ok(())
    }
}
