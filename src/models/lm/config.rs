//! The language model's settings.

use serde::{Deserialize, Serialize};

use crate::Cell;
use crate::models::Recipe;

/// What a token's prediction can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Context {
    /// All the text before it. Training truncates backpropagation and carries the state.
    Stream,
    /// Its own line. Training is on packed batches of lines.
    Sentences,
}

/// A language model's sizes and dropout. Start from an [`LmPreset`](super::LmPreset).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    pub num_layers: usize,
    /// Whether the output layer's weight is the embedding.
    pub tied: bool,
    /// Every weight but a norm's gains starts evenly within ± this. Without it, the embedding and output
    /// weight start within ±0.1, the output bias at zero, and the recurrent layers as in PyTorch.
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

/// How a language model is trained. Start from an [`LmPreset`](super::LmPreset).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
