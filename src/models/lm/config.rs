//! The language model's settings and presets.

use serde::{Deserialize, Serialize};

use crate::models::{Algorithm, Decay, Recipe};
use crate::{Cell, Error, Result};

/// What a token's prediction can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Context {
    /// All the text before it. Training truncates backpropagation and carries the state.
    Stream,
    /// Its own line. Training is on packed batches of lines.
    Sentences,
}

/// A language model's sizes and dropout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LmConfig {
    /// The kind of recurrent layer.
    pub cell: Cell,
    /// A stream or sentences.
    pub context: Context,
    /// The width of the embedding.
    pub embedding_size: usize,
    /// The width of the recurrent layers. With tied weights, the last has the embedding's.
    pub hidden_size: usize,
    /// The count of recurrent layers.
    pub layers: usize,
    /// Whether the output layer's weight is the embedding.
    pub tied: bool,
    /// Every weight starts evenly within ± this. Without it, the embedding and output weight start
    /// within ±0.1, the output bias at zero, and the recurrent layers as in PyTorch.
    pub init_range: Option<f32>,
    /// Masked dropout of whole words.
    pub word_dropout: f32,
    /// Dropout on the embeddings.
    pub input_dropout: f32,
    /// Dropout between the recurrent layers.
    pub hidden_dropout: f32,
    /// Dropout on the last layer's output.
    pub output_dropout: f32,
    /// Whether those three keep one mask for all the steps of a sequence.
    pub locked_dropout: bool,
    /// Weight drop on the recurrent matrices.
    pub weight_dropout: f32,
    /// Variational dropout on the recurrent state.
    pub state_dropout: f32,
    /// Zoneout, on the hidden state and any cell state.
    pub zoneout: f32,
}

/// How a language model is trained.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LmRecipe {
    /// The optimiser and its schedule.
    pub optimization: Recipe,
    /// The streams, or the sentences, in a batch.
    pub batch_size: usize,
    /// The steps of a stream between updates.
    pub window: usize,
    /// Draws each window's length from N(`window`, 5²), with the mean halved one time in twenty, and
    /// scales the rate to match.
    pub random_windows: bool,
    /// The weight of the mean square of the last layer's output after dropout.
    pub activation_penalty: f32,
    /// The weight of the mean square of that output's change from step to step, before dropout.
    pub temporal_penalty: f32,
}

impl Default for LmConfig {
    /// That of `zaremba-small`.
    fn default() -> Self {
        Self {
            cell: Cell::Lstm,
            context: Context::Stream,
            embedding_size: 200,
            hidden_size: 200,
            layers: 2,
            tied: false,
            init_range: Some(0.1),
            word_dropout: 0.0,
            input_dropout: 0.0,
            hidden_dropout: 0.0,
            output_dropout: 0.0,
            locked_dropout: false,
            weight_dropout: 0.0,
            state_dropout: 0.0,
            zoneout: 0.0,
        }
    }
}

impl Default for LmRecipe {
    /// That of `zaremba-small`.
    fn default() -> Self {
        Self {
            optimization: Recipe {
                optimizer: Algorithm::Sgd,
                rate: 20.0,
                clip: 0.25,
                decay: Decay::Epochs,
                decay_after: 4,
                keep_best: false,
                epochs: 13,
                ..Recipe::default()
            },
            batch_size: 20,
            window: 20,
            random_windows: false,
            activation_penalty: 0.0,
            temporal_penalty: 0.0,
        }
    }
}

impl LmConfig {
    /// The model and the recipe of a preset: `zaremba-small` (Zaremba et al. 2014), `tied-small`
    /// (pytorch/examples), `awd-lstm` (Merity et al. 2017), or `tiny` for a first try.
    ///
    /// # Errors
    /// For any other name.
    pub fn preset(name: &str) -> Result<(Self, LmRecipe)> {
        let (model, recipe) = (Self::default(), LmRecipe::default());
        let sgd = Recipe { keep_best: true, ..recipe.optimization.clone() };
        let tied = Self { tied: true, init_range: None, ..model.clone() };
        Ok(match name {
            "zaremba-small" => (model, recipe),
            "tied-small" => (
                Self { input_dropout: 0.2, hidden_dropout: 0.2, output_dropout: 0.2, ..tied },
                LmRecipe {
                    optimization: Recipe {
                        decay: Decay::Plateau,
                        decay_factor: 0.25,
                        epochs: 6,
                        ..sgd
                    },
                    window: 35,
                    ..recipe
                },
            ),
            "awd-lstm" => (
                Self {
                    embedding_size: 400,
                    hidden_size: 1150,
                    layers: 3,
                    word_dropout: 0.1,
                    input_dropout: 0.4,
                    hidden_dropout: 0.25,
                    output_dropout: 0.4,
                    locked_dropout: true,
                    weight_dropout: 0.5,
                    ..tied
                },
                LmRecipe {
                    optimization: Recipe {
                        rate: 30.0,
                        weight_decay: 1.2e-6,
                        decay: Decay::Averaging,
                        decay_after: 5,
                        epochs: 500,
                        ..sgd
                    },
                    window: 70,
                    random_windows: true,
                    activation_penalty: 2.0,
                    temporal_penalty: 1.0,
                    ..recipe
                },
            ),
            "tiny" => (
                Self { embedding_size: 64, hidden_size: 128, layers: 1, init_range: None, ..model },
                LmRecipe {
                    optimization: Recipe { rate: 5e-3, epochs: 5, ..Recipe::default() },
                    window: 32,
                    ..recipe
                },
            ),
            _ => {
                return Err(Error::invalid(
                    "preset",
                    "zaremba-small, tied-small, awd-lstm or tiny",
                    name,
                ));
            }
        })
    }
}
