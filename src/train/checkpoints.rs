//! Checkpoints for a model and a loop of the user's own.

use std::path::Path;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Optimizer;
use super::folder::{self, Content, Folder};
use super::schema::{
    LoopState, MODEL, TRAINING_STATE, TRAINING_TENSORS, TrainingState, TrainingTensors,
    parse_tensors,
};
use crate::{Module, Result};

/// A folder that holds a run's latest checkpoint. While this value lives, no other run can open it.
///
/// A save changes all the files at once: after a kill or a full disk, the one before it opens.
///
/// ```
/// use packrnn::{Linear, Optimizer, Rng, train::Checkpoints};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let (mut model, mut optimizer) = (Linear::new(2, 1, &mut Rng::new(1))?, Optimizer::adam(1e-3));
/// let checkpoints = Checkpoints::open(&folder)?;
/// let (first, rng) = checkpoints.restore(&mut model, &mut optimizer)?.unwrap_or((0, Rng::new(2)));
/// for epoch in first..3 {
///     // Train for an epoch here.
///     checkpoints.save(&model, &optimizer, &(epoch + 1, rng.clone()))?;
/// }
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Checkpoints(Folder);

impl Checkpoints {
    /// Opens the folder, and makes it if need be.
    ///
    /// # Errors
    /// If another run has it open, or it holds a model that did not come from [`Self::save`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, folder) = (path.as_ref(), Folder::lock(path.as_ref())?);
        if folder::has(path, TRAINING_STATE) {
            read_state::<IgnoredAny>(path)?;
        } else {
            let (free, found) = (!folder::has(path, MODEL), "a model that saving would overwrite");
            crate::error::ensure(free, path.display(), "a checkpoint, or no model", found)?;
        }
        Ok(Self(folder))
    }

    /// Saves the weights, the optimiser's state and rate factor, and whatever else the loop needs to go on: its
    /// position, its [`Rng`](crate::Rng), a [`Plateau`](super::Plateau) or a carried [`State`](crate::State).
    ///
    /// # Errors
    /// If the disk refuses, a weight or the optimiser's state is NaN, or `progress` would not read
    /// back, as when it holds a NaN. The last checkpoint is then left as it was.
    pub fn save(
        &self,
        model: &(impl Module + ?Sized),
        optimizer: &Optimizer,
        progress: &(impl Serialize + DeserializeOwned),
    ) -> Result<()> {
        let text = crate::files::to_json(progress)?;
        check_readable(progress, &text)?;
        let rate_factor = optimizer.rate_factor();
        crate::error::check_non_negative("rate factor", rate_factor)?;
        let tensors = TrainingTensors { optimizer: optimizer.state(), ..Default::default() };
        let mut files = vec![(MODEL, Content::Weights(model.weights()))];
        files.extend(LoopState { rate_factor, progress }.files(&tensors)?);
        self.0.commit(&files)
    }

    /// Restores `model` and `optimizer` and returns the saved progress, or `None` if nothing is saved yet.
    ///
    /// # Errors
    /// If a file is damaged, holds a NaN or does not fit. Nothing changes then.
    pub fn restore<P: DeserializeOwned>(
        &self,
        model: &mut (impl Module + ?Sized),
        optimizer: &mut Optimizer,
    ) -> Result<Option<P>> {
        let path = self.0.path();
        if !folder::has(path, TRAINING_STATE) {
            return Ok(None);
        }
        let LoopState { rate_factor, progress } = read_state(path)?;
        let tensors = TrainingTensors::parse(path, &folder::read(path, TRAINING_TENSORS)?)?;
        let mut restored = optimizer.clone();
        restored.load_state(&tensors.optimizer)?;
        restored.set_rate_factor(rate_factor);
        model.load_weights(&parse_tensors(&path.join(MODEL), &folder::read(path, MODEL)?)?)?;
        *optimizer = restored;
        Ok(Some(progress))
    }
}

fn read_state<P: DeserializeOwned>(path: &Path) -> Result<LoopState<P>> {
    LoopState::parse(path, &folder::read(path, TRAINING_STATE)?)
}

fn check_readable<P: DeserializeOwned>(_: &P, json: &str) -> Result<()> {
    let unreadable = |error| {
        crate::Error::invalid("progress", "data that JSON can hold, so no NaN or infinity", error)
    };
    serde_json::from_str::<P>(json).map(drop).map_err(unreadable)
}
