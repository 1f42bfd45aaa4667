//! What both `train` commands share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use packrnn::models::{Decay, Metric, Recipe, Run, Start, Summary};
use packrnn::text::{Vocabulary, WordVectors};
use packrnn::train::{Algorithm, Cluster};
use packrnn::{Embedding, Module};
use serde_json::Value;

use super::flags::{Input, named};
use super::progress::{Progress, say};
use super::signals::Signals;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// The usual rates. A preset's rate for SGD would ruin a model under Adam, and Adam's would leave SGD
/// standing still.
const SGD_RATE: f32 = 1.0;
const ADAM_RATE: f32 = 1e-3;

#[derive(Args)]
#[command(next_help_heading = "Run")]
pub struct Training {
    /// The folder for the model, its checkpoint, its log and its loss curve [default: a new one]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Read flags from a TOML file, with lines such as `rate = 0.001`. Typed flags override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Go on from the folder's checkpoint. Where no data is named, the run's own paths and flags are used
    #[arg(long, requires = "out", conflicts_with = "overwrite")]
    resume: bool,
    /// Replace a model that is in the folder
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// Start from the sizes, vocabulary and weights of this model
    #[arg(long, value_name = "DIR")]
    pub init_from: Option<PathBuf>,
    /// Seconds between saves within an epoch
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    save_every: u64,
    /// Keep the models of this many of the latest validations, for `average`
    #[arg(long, value_name = "N")]
    keep: Option<usize>,
    /// Validate after every this many updates [default: after each epoch]
    #[arg(long, value_name = "N")]
    valid_every: Option<usize>,
    /// What makes a validation better: perplexity, or for a translator bleu or chrf
    #[arg(long, value_name = "SCORE", value_parser = named::<Metric>)]
    best_by: Option<Metric>,
    /// Keep the embeddings that word vectors were given for as they are
    #[arg(long, requires = "any_vectors")]
    freeze_vectors: bool,
    /// The encoding of the word vectors [default: that of the texts]
    #[arg(long, value_name = "LABEL", requires = "any_vectors")]
    vectors_encoding: Option<String>,
    /// Print a summary as JSON, on the last line of standard output
    #[arg(long)]
    json: bool,

    /// Passes over the data
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    epochs: Option<usize>,
    /// Stop after this many updates in all
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    steps: Option<usize>,
    /// Stop after this many validations in a row without a better result
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    patience: Option<usize>,
    /// The seed of the weights, the batches and the dropout
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    seed: Option<u64>,
    /// Batches whose gradients are summed for one update
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    accumulate: Option<usize>,
    /// sgd, adam, adamw, lazy-adam, rmsprop or centered-rmsprop
    #[arg(long, value_parser = named::<Algorithm>, help_heading = "Optimisation")]
    optimizer: Option<Algorithm>,
    /// The learning rate. A change of --optimizer to sgd makes it 1, and one from sgd 0.001. A resumed run keeps its own, or takes a lower one
    #[arg(long, visible_alias = "lr", help_heading = "Optimisation")]
    rate: Option<f32>,
    /// The momentum of SGD or RMSprop
    #[arg(long, help_heading = "Optimisation")]
    momentum: Option<f32>,
    /// The weight decay
    #[arg(long, help_heading = "Optimisation")]
    weight_decay: Option<f32>,
    /// The most that the gradient's norm may be, or 0 for no clipping
    #[arg(long, value_name = "NORM", help_heading = "Optimisation")]
    clip_norm: Option<f32>,
    /// Steps over which the rate rises at first
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    warm_up: Option<usize>,
    /// When the rate falls: constant (never), epochs (each one) or plateau
    #[arg(long, value_parser = named::<Decay>, help_heading = "Optimisation")]
    decay: Option<Decay>,
    /// What the rate is multiplied by when it falls
    #[arg(long, value_name = "FACTOR", help_heading = "Optimisation")]
    decay_factor: Option<f32>,
    /// With --decay plateau, the validations in a row without a better result that pass before the rate falls
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    decay_patience: Option<usize>,
    /// With --decay epochs, those before the rate first falls
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    decay_after: Option<usize>,
    /// Average the weights once validation is worse than it was more than this many validations before
    #[arg(long, value_name = "N", help_heading = "Optimisation")]
    average_after: Option<usize>,
    /// Whether the result is the model that validated best, and not the last
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Optimisation")]
    keep_best: Option<bool>,
}

/// A command's folder, from before its data is read until its summary is printed.
pub struct Job<'a> {
    flags: &'a Training,
    cluster: &'a Cluster,
    folder: PathBuf,
    run: Option<Run<'a>>,
    /// The rate of the run that is resumed.
    saved_rate: Option<f32>,
}

impl Training {
    fn apply(&self, recipe: &mut Recipe) {
        override_fields!(
            recipe,
            self,
            epochs,
            steps,
            patience,
            seed,
            optimizer,
            momentum,
            weight_decay
        );
        override_fields!(
            recipe,
            self,
            warm_up,
            decay,
            decay_factor,
            decay_after,
            average_after,
            keep_best
        );
        override_fields!(recipe, self, accumulate, valid_every, best_by, keep, decay_patience);
        recipe.fine_tune = self.init_from.is_some();
        if let Some(norm) = self.clip_norm {
            recipe.clip_norm = (norm != 0.0).then_some(norm);
        }
        // A count of steps alone says how long to train.
        if let (Some(steps), None) = (self.steps, self.epochs) {
            recipe.epochs = recipe.epochs.max(steps);
        }
    }

    /// Takes the folder, or a new one called `name` and perhaps a number. `to_store` is the TOML
    /// from which the run can resume.
    pub fn open<'a>(
        &'a self,
        cluster: &'a Cluster,
        name: &str,
        to_store: String,
    ) -> Result<Job<'a>> {
        let mut names = (1..).map(|number| {
            PathBuf::from(if number == 1 { name.into() } else { format!("{name}-{number}") })
        });
        let folder = self
            .out
            .clone()
            .or_else(|| names.find(|path| !path.exists()))
            .context("no free folder")?;
        let start = match (self.resume, self.overwrite) {
            (true, _) => Start::Resume,
            (_, true) => Start::Overwrite,
            _ => Start::New,
        };
        let run = Run::open_in(cluster, &folder, start)?
            .save_every(Duration::from_secs(self.save_every))
            .store_flags(to_store)?;
        let saved_rate = (self.resume && cluster.rank() == 0).then(|| saved_rate(&folder));
        let saved_rate = cluster.gather(&saved_rate.flatten())?[0];
        Ok(Job { flags: self, cluster, folder, run: Some(run), saved_rate })
    }
}

/// `None` if there is no checkpoint, or a broken one, which resuming will then report.
fn saved_rate(folder: &Path) -> Option<f32> {
    let state = std::fs::read(folder.join("training.json")).ok()?;
    let state: Value = serde_json::from_slice(&state).ok()?;
    Some(state.pointer("/settings/task/recipe/optimization/rate")?.as_f64()? as f32)
}

impl Job<'_> {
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
