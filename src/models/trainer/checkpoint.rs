//! A run's state, saved and restored.

use super::state::Trainer;
use super::{Task, kept, settings};
use crate::models::stored::{Stored, read_weights};
use crate::train::WeightAverage;
use crate::train::folder::{self, Content};
use crate::train::schema::{
    EARLIER_RESULT, MODEL, RunState, TRAINING_STATE, TRAINING_TENSORS, TrainingState,
    TrainingTensors,
};
use crate::{Error, Module, Result, Tape, Weights};

impl<T: Task> Trainer<'_, '_, T> {
    /// Saves a folder whose model has the weights `published`. A model that has just been validated
    /// also becomes one of the kept checkpoints.
    pub(super) fn save(&mut self, published: Weights) -> Result<()> {
        self.last_save = std::time::Instant::now();
        if self.run.path.is_none() {
            return Ok(());
        }
        let carried = self.gather_carried()?;
        if self.run.folder.is_none() {
            return Ok(());
        }
        let mut changes = Vec::new();
        if let Some(most) = self.recipe.keep.filter(|_| self.owes_kept_checkpoint) {
            self.owes_kept_checkpoint = false;
            let model = Content::Folder(self.model.files(self.current()?.weights())?);
            changes = kept::add(&mut self.at, model, most);
        }
        let tensors = TrainingTensors {
            weights: self.model.weights(),
            optimizer: self.optimizer.state(),
            average: self.average.weights().clone(),
            best: self.best.clone(),
            carried,
        };
        let state = RunState {
            settings: self.settings.clone(),
            position: self.at.clone(),
            averaged_steps: self.average.count(),
        };
        let mut files = self.model.files(published)?;
        files.extend(state.files(&tensors)?);
        changes.extend(files.into_iter().map(|(name, content)| (name.into(), content)));
        self.run.commit(changes)
    }

    /// The rows of all ranks' carried states, one rank after another.
    fn gather_carried(&self) -> Result<Weights> {
        let all = self.run.cluster.gather_bytes(self.task.carried().to_bytes()?);
        let all = all
            .iter()
            .map(|bytes| Weights::from_safetensors("a rank's state".as_ref(), bytes))
            .collect::<Result<Vec<_>>>()?;
        let mut joined = Weights::default();
        for (name, _) in all[0].iter() {
            let rows =
                Tape::inference().concatenate(all.iter().filter_map(|own| own.get(name)), 0)?;
            joined.insert(name, rows.value().clone());
        }
        Ok(joined)
    }

    /// Goes on from the folder's checkpoint, if there is one and that is wanted.
    pub(super) fn restore(&mut self) -> Result<()> {
        let Some(path) = self.run.path.clone().filter(|_| self.run.resume) else { return Ok(()) };
        let cluster = self.run.cluster;
        let saved = self.run.folder.is_some() && folder::has(&path, TRAINING_STATE);
        if cluster.broadcast(vec![u8::from(saved)]) == [0] {
            self.run
                .note(format!("{} has no checkpoint yet, so this is a new run.", path.display()));
            return Ok(());
        }
        let read = |name| {
            Ok::<_, Error>(cluster.broadcast(if saved {
                folder::read(&path, name)?
            } else {
                Vec::new()
            }))
        };
        let state = RunState::read(&path, &read(TRAINING_STATE)?)?;
        for note in settings::compare(&state.settings, &self.settings)? {
            self.run.note(note);
        }
        let tensors = TrainingTensors::parse(&path, &read(TRAINING_TENSORS)?)?;
        self.optimizer.load_state(&tensors.optimizer)?;
        self.task.carry(&tensors.carried)?;
        self.model.load_weights(&tensors.weights)?;
        self.average = WeightAverage::resume(tensors.average, state.averaged_steps);
        (self.best, self.at) = (tensors.best, state.position);
        self.run.note(format!("Resuming after step {}.", self.at.step));
        self.check_model()
    }

    /// Resuming does not need the folder's model, and will replace it. One that is damaged is written
    /// again at once, and one that is not this run's gets a warning.
    fn check_model(&mut self) -> Result<()> {
        let Some(folder) = &self.run.folder else { return Ok(()) };
        let goes_on = self.at.epochs < self.recipe.epochs && self.recipe.has_steps_left(&self.at);
        match read_weights(folder.path()) {
            Err(error @ Error::Format { .. }) => {
                folder.commit(&[(MODEL, Content::Weights(self.result()?))])?;
                self.run.note(format!("{error}. It is written again from the checkpoint."));
            }
            Ok(found) if found != self.best && found != self.current()?.weights() => {
                self.run.note(format!(
                    "Warning: {MODEL} is not this run's, which goes on from {TRAINING_TENSORS} and \
                     replaces it at the next save. To train its weights, start a new run from them."
                ));
            }
            // It won the validation at the run's end, which an unbroken run would not have made.
            Ok(found) if !self.best.is_empty() && found != self.best && goes_on => {
                folder.commit(&[(EARLIER_RESULT, Content::Weights(found))])?;
                self.run.note(format!(
                    "The result so far is from between two validations, so it cannot count as the best \
                     from here on. Its weights are kept as {EARLIER_RESULT}."
                ));
            }
            _ => {}
        }
        Ok(())
    }
}
