//! The flags that both `train` commands have.

use std::path::PathBuf;

use clap::Args;
use packrnn::models::{Decay, Metric, Recipe};
use packrnn::train::Algorithm;

use super::flags::named;

#[derive(Args)]
#[command(next_help_heading = "Run")]
pub struct Training {
    /// The folder for the model, its checkpoint, its log and its loss curve [default: a new one]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Read flags from a TOML file, with lines such as `rate = 0.001`. Typed flags override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Go on from the folder's checkpoint. Where no data is named, the run's own paths and flags are used
    #[arg(long, requires = "out", conflicts_with = "overwrite")]
    pub resume: bool,
    /// Replace a model that is in the folder
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// Start from the sizes, vocabulary and weights of this model
    #[arg(long, value_name = "DIR")]
    pub init_from: Option<PathBuf>,
    /// Seconds between saves within an epoch
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub save_every: u64,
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
    pub freeze_vectors: bool,
    /// The encoding of the word vectors [default: that of the texts]
    #[arg(long, value_name = "LABEL", requires = "any_vectors")]
    pub vectors_encoding: Option<String>,
    /// Print a summary as JSON, on the last line of standard output
    #[arg(long)]
    pub json: bool,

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
    pub rate: Option<f32>,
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

impl Training {
    pub fn apply(&self, recipe: &mut Recipe) {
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
}
