//! Where a training run is kept, and what it reports.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::log::Log;
use crate::Result;
use crate::error::ensure;
use crate::train::Cluster;
use crate::train::folder::{self, Content, Folder};
use crate::train::schema::{MODEL, TRAINING_STATE};

/// What a run tells its [observer](Run::observe). Its log holds the same, one JSON object a line,
/// with the steps merged in tens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// Something that the user should know, such as a count of skipped pairs.
    #[non_exhaustive]
    Note {
        /// A sentence.
        text: String,
    },
    /// An update is done.
    #[non_exhaustive]
    Step {
        /// The updates so far.
        step: usize,
        /// An estimate of the updates in the whole run.
        planned_steps: usize,
        /// The epoch, from 1.
        epoch: usize,
        /// The mean loss of the batch's tokens, without any penalties.
        loss: f64,
        /// The learning rate.
        rate: f32,
        /// See [`Summary::tokens_per_second`].
        tokens_per_second: f64,
    },
    /// An epoch has ended, or the run has, and the model is validated.
    #[non_exhaustive]
    Validation {
        /// The updates so far.
        step: usize,
        /// The epoch, from 1.
        epoch: usize,
        /// The mean cross-entropy of the validation text.
        loss: f64,
        /// A translator's BLEU on it, decoding greedily.
        bleu: Option<f64>,
    },
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The updates in all, those before a resumption included.
    pub steps: usize,
    /// The epochs that were completed.
    pub epochs: usize,
    /// Target tokens over the time of the training loop, without loading, validation and saving.
    pub tokens_per_second: f64,
    /// The perplexity of the resulting model on the validation text.
    pub valid_perplexity: Option<f64>,
    /// Whether the run was [told to stop](Run::stop_when) before its end.
    pub interrupted: bool,
}

/// What to do with a folder that holds a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Start {
    /// Refuse it.
    New,
    /// Replace it and its log, at the first save.
    Overwrite,
    /// Go on from its checkpoint, or from the start if it has none yet.
    Resume,
}

/// A training run's folder, and who hears of its progress.
pub struct Run<'a> {
    pub(super) path: Option<PathBuf>,
    /// Only the first rank has it.
    pub(super) folder: Option<Folder>,
    pub(super) resume: bool,
    pub(super) cluster: &'a Cluster,
    pub(super) save_every: Duration,
    pub(super) stop: Option<&'a AtomicBool>,
    observer: Box<dyn FnMut(&Event) + Send + 'a>,
    log: Option<Log>,
}

static SINGLE: Cluster = Cluster::single();

impl<'a> Run<'a> {
    /// The name of the log in a run's folder.
    pub const LOG: &'static str = "log.jsonl";

    /// A run that saves nothing.
    pub fn in_memory() -> Self {
        let (save_every, observer) = (Duration::from_secs(300), Box::new(|_: &Event| ()));
        Self {
            path: None,
            folder: None,
            resume: false,
            cluster: &SINGLE,
            save_every,
            stop: None,
            observer,
            log: None,
        }
    }

    /// A run that saves to `folder` after each epoch, every five minutes, and at its end.
    ///
    /// # Errors
    /// If another run is using the folder, or it holds a model and `start` does not allow that.
    pub fn open(folder: impl AsRef<Path>, start: Start) -> Result<Self> {
        Self::open_in(&SINGLE, folder, start)
    }

    /// As [`Self::open`], for every rank of a cluster. Only the first touches the folder or is observed.
    pub fn open_in(cluster: &'a Cluster, folder: impl AsRef<Path>, start: Start) -> Result<Self> {
        let path = folder.as_ref();
        let folder = (cluster.rank() == 0).then(|| Folder::lock(path)).transpose()?;
        if folder.is_some() && folder::has(path, MODEL) {
            let found =
                "a model (go on with `Start::Resume`, or replace it with `Start::Overwrite`)";
            ensure(start != Start::New, path.display(), "a folder without a model", found)?;
            let resumable = start != Start::Resume || folder::has(path, TRAINING_STATE);
            ensure(
                resumable,
                path.display(),
                "a checkpoint to resume",
                "only a model (start from it with `load`)",
            )?;
        }
        Ok(Self {
            path: Some(path.into()),
            folder,
            resume: start == Start::Resume,
            cluster,
            ..Self::in_memory()
        })
    }

    /// The time between saves within an epoch.
    #[must_use]
    pub fn save_every(self, interval: Duration) -> Self {
        Self { save_every: interval, ..self }
    }

    /// Makes the run save and stop after the step during which `flag` is set.
    #[must_use]
    pub fn stop_when(self, flag: &'a AtomicBool) -> Self {
        Self { stop: Some(flag), ..self }
    }

    /// Calls `observer` with each event.
    #[must_use]
    pub fn observe(self, observer: impl FnMut(&Event) + Send + 'a) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    pub(crate) fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    pub(crate) fn note(&mut self, text: String) {
        self.tell(&Event::Note { text });
    }

    pub(super) fn tell(&mut self, event: &Event) {
        if self.cluster.rank() == 0 {
            (self.observer)(event);
        }
    }

    /// `len` is the log's length at the checkpoint, as for [`Log::open`].
    pub(super) fn open_log(&mut self, len: &mut u64) -> Result<()> {
        let Some(folder) = self.folder.as_ref().map(Folder::path) else { return Ok(()) };
        let path = folder.join(Self::LOG);
        let replaces = !self.resume && (folder::has(folder, MODEL) || path.exists());
        self.log = Some(if replaces { Log::held(path) } else { Log::open(path, len)? });
        Ok(())
    }

    /// Returns the bytes that it wrote.
    pub(super) fn log(&mut self, event: &Event) -> Result<u64> {
        let Some(log) = &mut self.log else { return Ok(0) };
        let line = format!("{}\n", serde_json::json!(event));
        log.write(&line)?;
        Ok(line.len() as u64)
    }

    /// Replaces the folder's `files`, and with them any log of an earlier run.
    pub(super) fn commit(&mut self, mut files: Vec<(&str, Content)>) -> Result<()> {
        let (Some(folder), Some(log)) = (&self.folder, &mut self.log) else { return Ok(()) };
        if let Some(lines) = log.held_lines() {
            files.push((Self::LOG, Content::Text(lines.into())));
        }
        folder.commit(&files)?;
        log.note_save()
    }
}

impl std::fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Run").field("folder", &self.path).finish_non_exhaustive()
    }
}
