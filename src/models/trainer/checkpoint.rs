//! A run's state, saved and restored.

use serde_json::Value;

use super::Task;
use super::state::Trainer;
use crate::error::ensure;
use crate::models::stored::{Stored, read_weights};
use crate::train::WeightAverage;
use crate::train::folder::{self, Content};
use crate::train::schema::{
    MODEL, RunState, TRAINING_STATE, TRAINING_TENSORS, TrainingState, TrainingTensors,
};
use crate::{Error, Module, Result, Tape, Weights};

/// The settings that only say when to stop, and the precision, which another device may lack.
const MAY_CHANGE: [&str; 4] = ["epochs", "steps", "patience", "precision"];

impl<T: Task> Trainer<'_, '_, T> {
    /// Saves a folder whose model has the weights `published`.
    pub(super) fn save(&mut self, published: Weights) -> Result<()> {
        self.last_save = std::time::Instant::now();
        if self.run.path.is_none() {
            return Ok(());
        }
        let carried = self.gather_carried()?;
        if self.run.folder.is_none() {
            return Ok(());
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
        self.run.commit(files)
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
        let state = RunState::parse(&path, &read(TRAINING_STATE)?)?;
        check_same_settings(&state.settings, &self.settings)?;
        let (was, is) = (&state.settings["precision"], &self.settings["precision"]);
        if was != is {
            self.run.note(format!("Going on in the precision {is}, after {was}."));
        }
        let at = &state.position;
        let counts = [at.step, at.batch, at.tokens, at.in_epoch.tokens, at.unlogged.tokens];
        if counts.iter().any(|&count| count > usize::MAX / 2) || at.log_bytes > u64::MAX / 2 {
            return Err(Error::format(
                &path.join(TRAINING_STATE),
                "has a position that no run can reach",
            ));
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
            _ => {}
        }
        Ok(())
    }
}

fn check_same_settings(saved: &Value, now: &Value) -> Result<()> {
    // Other data comes with other defaults and sizes, which would bury the one change that matters.
    let (text, mut changes) = ("training_text", Vec::new());
    list_changes(text, &saved["task"][text], &now["task"][text], &mut changes);
    let expected = "the saved run's text, so give the same data again";
    ensure(changes.is_empty(), "resume", expected, format_args!("that {}", changes.join("; ")))?;
    list_changes("", saved, now, &mut changes);
    ensure(
        changes.is_empty(),
        "resume",
        "the data and settings of the saved run",
        changes.join("; "),
    )
}

/// Names each saved setting that differs now, with both values.
fn list_changes(name: &str, saved: &Value, now: &Value, changes: &mut Vec<String>) {
    match (saved, now) {
        (Value::Object(old), Value::Object(_)) => {
            for key in old.keys().filter(|key| !MAY_CHANGE.contains(&key.as_str())) {
                list_changes(key, &saved[key], &now[key], changes);
            }
        }
        _ if saved != now => changes.push(format!("{name} is {now}, and was {saved}")),
        _ => {}
    }
}
