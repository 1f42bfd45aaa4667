//! Where a training run is kept, and who hears of it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::log::{LOG, Log};
use super::{Event, kept};
use crate::error::ensure;
use crate::train::Cluster;
use crate::train::folder::{self, Content, Folder};
use crate::train::schema::{EARLIER_RESULT, FLAGS, MODEL, TRAINING_STATE};
use crate::{Error, Result};

/// What to do with a folder that holds a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Start {
    /// Refuse it.
    New,
    /// Replace it, its log and its kept checkpoints, at the first save.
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
    flags: Option<String>,
}

static SINGLE: Cluster = Cluster::single();

impl<'a> Run<'a> {
    /// The name of the log in a run's folder.
    pub const LOG: &'static str = LOG;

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
            flags: None,
        }
    }

    /// A run that saves to `folder` after each validation and epoch, every five minutes, and at its end.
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

    /// Keeps a program's paths and flags in the folder as `flags.toml`, so that it can resume from
    /// the folder alone. They replace an earlier run's only once this run has taken its place.
    ///
    /// # Errors
    /// If the disk refuses.
    pub fn store_flags(self, toml: String) -> Result<Self> {
        if let Some(folder) = self.folder.as_ref().filter(|own| !folder::has(own.path(), MODEL)) {
            folder.commit(&[(FLAGS, Content::Text(toml.clone()))])?;
        }
        Ok(Self { flags: Some(toml), ..self })
    }

    /// What the run in `folder` gave to [`Self::store_flags`], if anything.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn stored_flags(folder: impl AsRef<Path>) -> Result<Option<String>> {
        let path = folder::find(folder.as_ref(), FLAGS);
        path.map(|path| std::fs::read_to_string(&path).map_err(Error::io(&path))).transpose()
    }

    /// The model folders that the run in `folder` has [kept](super::Recipe::keep), oldest first.
    ///
    /// # Errors
    /// If the folder is not a run's.
    pub fn checkpoints(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = folder.as_ref();
        Ok(kept::names(folder)?.iter().filter_map(|name| folder::find(folder, name)).collect())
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

    /// Starts to write, now that the settings are known to be good. `log_bytes` is the log's length
    /// at the checkpoint, as for [`Log::open`].
    pub(super) fn begin(&mut self, log_bytes: &mut u64) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let path = folder.path();
        if !self.resume && (folder::has(path, MODEL) || path.join(LOG).exists()) {
            self.log = Some(Log::held(path));
            return Ok(());
        }
        if let Some(flags) = self.flags.take() {
            folder.commit(&[(FLAGS, Content::Text(flags))])?;
        }
        self.log = Some(Log::open(path, log_bytes)?);
        Ok(())
    }

    /// Returns the bytes that it wrote.
    pub(super) fn log(&mut self, event: &Event) -> Result<u64> {
        self.log.as_mut().map_or(Ok(0), |log| log.write(event))
    }

    /// Replaces the folder's `files`, and with them all that is left of an earlier run.
    pub(super) fn commit(&mut self, mut files: Vec<(String, Content)>) -> Result<()> {
        let (Some(folder), Some(log)) = (&self.folder, &mut self.log) else { return Ok(()) };
        if let Some(lines) = log.held_lines() {
            files.push((LOG.into(), Content::Text(lines.into())));
            files.push((FLAGS.into(), self.flags.take().map_or(Content::Removed, Content::Text)));
            files.push((EARLIER_RESULT.into(), Content::Removed));
            // A broken run is replaced too, although its checkpoints cannot be found.
            for name in kept::names(folder.path()).unwrap_or_default() {
                if files.iter().all(|(new, _)| *new != name) {
                    files.push((name, Content::Removed));
                }
            }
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
