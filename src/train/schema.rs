//! What model folders and checkpoints hold: the files' names, and their fields and tensors.
//!
//! Every later release must open what this one writes. A new field therefore needs a default, and
//! any other change needs a new [`FORMAT_VERSION`] and a migration.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::Content;
use super::likelihood::Likelihood;
use crate::files::{parse_json, to_json};
use crate::{Error, Result, Weights};

const FORMAT_VERSION: u32 = 1;

/// The weights that are used when a folder is loaded as a model.
pub const MODEL: &str = "model.safetensors";
/// The settings of one of the library's models, as a [`ModelConfig`].
pub const CONFIG: &str = "config.json";
/// The two files of a checkpoint: its [`TrainingTensors`], and its [`TrainingState`].
pub const TRAINING_TENSORS: &str = "training.safetensors";
pub const TRAINING_STATE: &str = "training.json";
/// The weights that were a run's result before it was extended, if it could not keep them as its best.
pub const EARLIER_RESULT: &str = "earlier-result.safetensors";
/// The paths and flags that a program started a run with.
pub const FLAGS: &str = "flags.toml";

/// The model folder, within a run's, that holds the model as it was after `step`.
pub fn kept_checkpoint(step: usize) -> String {
    format!("checkpoint-{step}")
}

#[derive(Serialize, Deserialize)]
pub struct ModelConfig<C> {
    pub model: C,
}

/// What a checkpoint holds beside its tensors.
pub trait TrainingState: Sized {
    /// Tells one kind of checkpoint from another.
    const KIND: &str;

    /// Both files of a checkpoint.
    fn files(&self, tensors: &TrainingTensors) -> Result<[(&'static str, Content); 2]>
    where
        Self: Serialize,
    {
        let tensors = Content::Weights(tensors.joined());
        Ok([(TRAINING_TENSORS, tensors), (TRAINING_STATE, versioned(Self::KIND, self)?)])
    }

    /// `bytes` are those of [`TRAINING_STATE`] in `folder`.
    fn parse(folder: &Path, bytes: &[u8]) -> Result<Self>
    where
        Self: DeserializeOwned,
    {
        parse_versioned(Self::KIND, &folder.join(TRAINING_STATE), bytes)
    }
}

/// The state of a user's own training loop.
#[derive(Serialize, Deserialize)]
pub struct LoopState<P> {
    pub rate_factor: f32,
    pub progress: P,
}

impl<P> TrainingState for LoopState<P> {
    const KIND: &str = "checkpoint";
}

/// The state of the library's trainer.
#[derive(Serialize, Deserialize)]
pub struct RunState {
    pub settings: Value,
    pub position: Position,
    pub averaged_steps: u64,
}

impl TrainingState for RunState {
    const KIND: &str = "run";
}

impl RunState {
    /// As [`TrainingState::parse`], with the position checked and brought up to date.
    pub fn read(folder: &Path, bytes: &[u8]) -> Result<Self> {
        let mut state = Self::parse(folder, bytes)?;
        if !state.position.is_reachable() {
            let reason = "has a position that no run can reach";
            return Err(Error::format(&folder.join(TRAINING_STATE), reason));
        }
        state.position.migrate();
        Ok(state)
    }
}

/// How far a run has come. The batches and masks follow from this and the seed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub step: usize,
    /// The completed epochs.
    #[serde(default)]
    pub epochs: usize,
    /// The batches done in the current epoch.
    pub batch: usize,
    #[serde(default)]
    pub validations: Vec<Scores>,
    /// What release 0.1 has in place of `epochs` and `validations`: the loss after each epoch.
    #[serde(default, skip_serializing)]
    history: Vec<f64>,
    /// The steps of the [kept checkpoints](kept_checkpoint), oldest first.
    #[serde(default)]
    pub kept: Vec<usize>,
    /// The training loss since the last validation.
    #[serde(alias = "in_epoch")]
    pub unvalidated: Likelihood,
    /// The training loss and the gradients' norms since the last line of the log.
    pub unlogged: Likelihood,
    #[serde(default)]
    pub unlogged_norms: Vec<f32>,
    pub log_bytes: u64,
    pub tokens: usize,
    pub seconds: f64,
}

impl Position {
    /// Whether the current step has had a validation that the schedule counts.
    pub fn is_validated(&self) -> bool {
        self.validations.last().is_some_and(|last| last.step == self.step)
    }

    /// Whether the counts can go on without overflowing.
    fn is_reachable(&self) -> bool {
        let tokens = [self.tokens, self.unvalidated.tokens, self.unlogged.tokens];
        let mut counts = [self.step, self.epochs, self.batch].into_iter().chain(tokens);
        counts.all(|count| count <= usize::MAX / 2) && self.log_bytes <= u64::MAX / 2
    }

    /// Only the last validation's step is known, and no other is needed.
    fn migrate(&mut self) {
        let step = self.step.saturating_sub(self.batch);
        for loss in std::mem::take(&mut self.history) {
            self.epochs += 1;
            self.validations.push(Scores { step, loss, bleu: None, chrf: None });
        }
    }
}

/// The result of one validation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub step: usize,
    /// Without a validation text, it is the training loss since the validation before.
    pub loss: f64,
    pub bleu: Option<f64>,
    pub chrf: Option<f64>,
}

/// The groups of tensors in a checkpoint, each stored under its field's name. A user's own loop has
/// only the optimiser's.
#[derive(Default)]
pub struct TrainingTensors {
    /// The weights that training goes on from, which may differ from those of [`MODEL`].
    pub weights: Weights,
    pub optimizer: Weights,
    /// Their running mean.
    pub average: Weights,
    /// Those that validated best.
    pub best: Weights,
    /// The recurrent state that passes from batch to batch.
    pub carried: Weights,
}

impl TrainingTensors {
    fn joined(&self) -> Weights {
        let groups = [
            self.weights.prefixed("weights"),
            self.optimizer.prefixed("optimizer"),
            self.average.prefixed("average"),
            self.best.prefixed("best"),
            self.carried.prefixed("carried"),
        ];
        groups.into_iter().flatten().collect()
    }

    /// `bytes` are those of [`TRAINING_TENSORS`] in `folder`.
    pub fn parse(folder: &Path, bytes: &[u8]) -> Result<Self> {
        let all = parse_tensors(&folder.join(TRAINING_TENSORS), bytes)?;
        Ok(Self {
            weights: all.under("weights"),
            optimizer: all.under("optimizer"),
            average: all.under("average"),
            best: all.under("best"),
            carried: all.under("carried"),
        })
    }
}

/// The tensors in one of a folder's files, unless it is damaged or holds a NaN.
pub fn parse_tensors(path: &Path, bytes: &[u8]) -> Result<Weights> {
    let tensors = Weights::from_safetensors(path, bytes)?;
    match tensors.first_with_nan()? {
        Some(name) => Err(Error::format(path, format!("{name} holds NaN"))),
        None => Ok(tensors),
    }
}

/// A JSON object of the format version, what kind of thing it describes, and the fields of `value`.
pub fn versioned(kind: &'static str, value: &impl Serialize) -> Result<Content> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format_version: u32,
        kind: &'static str,
        #[serde(flatten)]
        value: T,
    }
    to_json(&Versioned { format_version: FORMAT_VERSION, kind, value }).map(Content::Text)
}

/// Reads what [`versioned`] wrote.
pub fn parse_versioned<T: DeserializeOwned>(kind: &str, path: &Path, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u32,
    }
    #[derive(Deserialize)]
    struct Kind {
        kind: String,
    }
    let Version { format_version: version } = parse_json(path, bytes)?;
    if version != FORMAT_VERSION {
        let reason =
            format!("has format version {version}, and this release reads {FORMAT_VERSION}");
        return Err(Error::format(path, reason));
    }
    match parse_json::<Kind>(path, bytes)?.kind {
        found if found == kind => parse_json(path, bytes),
        found => Err(Error::format(path, format!("holds a {found}, not a {kind}"))),
    }
}
