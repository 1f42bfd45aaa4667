//! The work that both `train` commands share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use packrnn::models::{Recipe, Run, Start, Summary};
use packrnn::text::{Vocabulary, WordVectors};
use packrnn::train::{Algorithm, Cluster};
use packrnn::{Embedding, Module};
use serde_json::Value;

use super::flags::Input;
use super::progress::{Progress, say};
use super::signals::Signals;
use super::training::Training;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// The usual rates. A preset's rate for SGD would ruin a model under Adam, and Adam's would leave SGD
/// standing still.
const SGD_RATE: f32 = 1.0;
const ADAM_RATE: f32 = 1e-3;

/// A command's folder, from before its data is read until its summary is printed.
pub struct Job<'a> {
    flags: &'a Training,
    cluster: &'a Cluster,
    folder: PathBuf,
    run: Option<Run<'a>>,
    /// The rate of the run that is resumed.
    saved_rate: Option<f32>,
}

impl<'a> Job<'a> {
    /// Takes the folder, or a new one called `name` and perhaps a number. `to_store` is the TOML
    /// from which the run can resume.
    pub fn open(
        flags: &'a Training,
        cluster: &'a Cluster,
        name: &str,
        to_store: String,
    ) -> Result<Self> {
        let mut names = (1..).map(|number| {
            PathBuf::from(if number == 1 { name.into() } else { format!("{name}-{number}") })
        });
        let folder = flags
            .out
            .clone()
            .or_else(|| names.find(|path| !path.exists()))
            .context("no free folder")?;
        let start = match (flags.resume, flags.overwrite) {
            (true, _) => Start::Resume,
            (_, true) => Start::Overwrite,
            _ => Start::New,
        };
        let run = Run::open_in(cluster, &folder, start)?
            .save_every(Duration::from_secs(flags.save_every))
            .store_flags(to_store)?;
        let saved_rate = (flags.resume && cluster.rank() == 0).then(|| saved_rate(&folder));
        let saved_rate = cluster.gather(&saved_rate.flatten())?[0];
        Ok(Self { flags, cluster, folder, run: Some(run), saved_rate })
    }

    /// Whether this is the process that prints.
    pub fn leads(&self) -> bool {
        self.cluster.rank() == 0
    }

    /// Changes a preset's recipe as the flags say.
    pub fn apply(&self, recipe: &mut Recipe) {
        let was_sgd = recipe.optimizer == Algorithm::Sgd;
        self.flags.apply(recipe);
        let is_sgd = recipe.optimizer == Algorithm::Sgd;
        if let Some(rate) = self.flags.rate.or(self.saved_rate) {
            recipe.rate = rate;
        } else if is_sgd != was_sgd {
            recipe.rate = if is_sgd { SGD_RATE } else { ADAM_RATE };
            if self.leads() {
                say(format_args!("Using a rate of {} for this optimiser.", recipe.rate));
            }
        }
    }

    /// For a run that was given no files.
    pub fn warn_of_built_in_text(&self, data_flags: &str) {
        if let Some(model) = self.flags.init_from.as_ref().filter(|_| self.leads()) {
            say(format_args!(
                "Warning: no data was given, so a copy of {} is trained on the built-in demo text \
                 and will forget what it knew. Give your own with {data_flags}.",
                model.display()
            ));
        }
    }

    pub fn read_vectors(
        &self,
        path: Option<&Path>,
        input: &Input,
        vocabulary: &Vocabulary,
    ) -> Result<Option<WordVectors>> {
        let label = self.flags.vectors_encoding.as_ref().or(input.encoding.as_ref());
        let label = label.map_or("utf-8", String::as_str);
        Ok(path.map(|path| WordVectors::read_encoded(path, label, vocabulary)).transpose()?)
    }

    pub fn use_vectors(
        &self,
        vectors: Option<&WordVectors>,
        vocabulary: &Vocabulary,
        embedding: &mut Embedding,
    ) -> Result<()> {
        let Some(vectors) = vectors else { return Ok(()) };
        vectors.copy_into(embedding)?;
        embedding.set_frozen(self.flags.freeze_vectors);
        if self.leads() {
            let (found, size) = (vectors.found(), vocabulary.size());
            say(format_args!(
                "Word vectors cover {found} of {size} tokens ({:.1}%).",
                100.0 * found as f64 / size as f64
            ));
        }
        Ok(())
    }

    /// Calls `train` with a run that shows progress, draws its curve, and saves on a signal.
    pub fn train<M: Module>(
        &mut self,
        model: &mut M,
        train: impl FnOnce(&mut M, Run) -> packrnn::Result<Summary>,
    ) -> Result<Summary> {
        if self.leads() {
            let count: usize = model
                .params_mut()
                .iter()
                .map(|(_, param)| param.shape().iter().product::<usize>())
                .sum();
            say(format_args!("Training {count} weights into {}.", self.folder.display()));
        }
        let signals = Signals::catch()?;
        let mut progress = Progress::new(&self.folder, self.flags.overwrite);
        let run = self.run.take().context("a job trains once")?;
        let summary =
            train(model, run.stop_when(&signals.stop).observe(|event| progress.show(event)));
        if self.leads() {
            progress.finish(summary.is_ok());
        }
        Ok(summary?)
    }

    /// Prints the summary, with `more` fields.
    pub fn report(&self, summary: &Summary, more: &[(&str, Value)]) -> Result<u8> {
        if self.leads() {
            let steps = summary.steps;
            let speed = summary.tokens_per_second;
            let folder = Path::display(&self.folder);
            let hint = if summary.interrupted { " Go on with --resume." } else { "" };
            say(format_args!("Saved {folder} after {steps} steps at {speed:.0} tokens/s.{hint}"));
            let mut fields = serde_json::to_value(summary)?;
            for (key, value) in more {
                fields[key] = value.clone();
            }
            if self.flags.json {
                let printed = writeln!(std::io::stdout(), "{fields}");
                // Whatever interrupted the run has often ended the reader too.
                if !summary.interrupted {
                    printed?;
                }
            }
        }
        Ok(if summary.interrupted { INTERRUPTED } else { 0 })
    }
}

/// `None` if there is no checkpoint, or a broken one, which resuming will then report.
fn saved_rate(folder: &Path) -> Option<f32> {
    let state = std::fs::read(folder.join("training.json")).ok()?;
    let state: Value = serde_json::from_slice(&state).ok()?;
    Some(state.pointer("/settings/task/recipe/optimization/rate")?.as_f64()? as f32)
}
