//! The checkpoints that a run keeps beside its model, to be averaged.

use std::path::Path;

use crate::Result;
use crate::train::folder::{self, Content};
use crate::train::schema::{Position, RunState, TRAINING_STATE, kept_checkpoint};

/// The names of those that the run in `folder` has, oldest first.
pub(super) fn names(folder: &Path) -> Result<Vec<String>> {
    let state = RunState::read(folder, &folder::read(folder, TRAINING_STATE)?)?;
    Ok(state.position.kept.into_iter().map(kept_checkpoint).collect())
}

/// Adds `model` as the checkpoint of the current step, leaves at most `most`, and returns the changes
/// to the folder.
pub(super) fn add(at: &mut Position, model: Content, most: usize) -> Vec<(String, Content)> {
    let before = at.kept.clone();
    // A run also keeps the model at its end. If it is then extended, that one gives way, so that the
    // checkpoints are those of an unbroken run.
    let is_scheduled = |step| at.validations.iter().any(|scores| scores.step == step);
    at.kept.retain(|&step| step != at.step && is_scheduled(step));
    at.kept.push(at.step);
    at.kept.drain(..at.kept.len().saturating_sub(most));
    let mut changes = vec![(kept_checkpoint(at.step), model)];
    for step in before.into_iter().filter(|step| !at.kept.contains(step)) {
        changes.push((kept_checkpoint(step), Content::Removed));
    }
    changes
}
