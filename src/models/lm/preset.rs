//! Published settings of the language model.

use serde::{Deserialize, Serialize};

use super::{Context, LmConfig, LmRecipe};
use crate::Cell;
use crate::models::{Decay, Recipe};
use crate::train::Algorithm;

/// A model and the way to train it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LmPreset {
    /// The small model of Zaremba et al. (2014).
    ZarembaSmall,
    /// The tied model of pytorch/examples.
    TiedSmall,
    /// AWD-LSTM (Merity et al. 2017).
    AwdLstm,
    /// For a first try.
    Tiny,
}

impl LmPreset {
    /// The sizes and dropout.
    pub fn config(self) -> LmConfig {
        let plain = LmConfig {
            cell: Cell::Lstm,
            context: Context::Stream,
            embedding_size: 200,
            hidden_size: 200,
            num_layers: 2,
            tied: false,
            init_range: None,
            word_dropout: 0.0,
            input_dropout: 0.0,
            hidden_dropout: 0.0,
            output_dropout: 0.0,
            locked_dropout: false,
            weight_dropout: 0.0,
            state_dropout: 0.0,
            zoneout: 0.0,
        };
        match self {
            Self::ZarembaSmall => LmConfig { init_range: Some(0.1), ..plain },
            Self::TiedSmall => LmConfig {
                tied: true,
                input_dropout: 0.2,
                hidden_dropout: 0.2,
                output_dropout: 0.2,
                ..plain
            },
            Self::AwdLstm => LmConfig {
                embedding_size: 400,
                hidden_size: 1150,
                num_layers: 3,
                tied: true,
                word_dropout: 0.1,
                input_dropout: 0.4,
                hidden_dropout: 0.25,
                output_dropout: 0.4,
                locked_dropout: true,
                weight_dropout: 0.5,
                ..plain
            },
            Self::Tiny => LmConfig { embedding_size: 64, hidden_size: 128, num_layers: 1, ..plain },
        }
    }

    /// The batches, penalties and optimiser.
    pub fn recipe(self) -> LmRecipe {
        let plain = LmRecipe {
            optimization: self.optimization(),
            batch_size: 20,
            window: 20,
            random_windows: false,
            activation_penalty: 0.0,
            temporal_penalty: 0.0,
        };
        match self {
            Self::ZarembaSmall => plain,
            Self::TiedSmall => LmRecipe { window: 35, ..plain },
            Self::AwdLstm => LmRecipe {
                window: 70,
                random_windows: true,
                activation_penalty: 2.0,
                temporal_penalty: 1.0,
                ..plain
            },
            Self::Tiny => LmRecipe { window: 32, ..plain },
        }
    }

    fn optimization(self) -> Recipe {
        let sgd = Recipe {
            optimizer: Algorithm::Sgd,
            rate: 20.0,
            clip_norm: Some(0.25),
            ..Recipe::default()
        };
        match self {
            Self::ZarembaSmall => {
                Recipe { decay: Decay::Epochs, decay_after: 4, keep_best: false, epochs: 13, ..sgd }
            }
            Self::TiedSmall => Recipe { decay_factor: 0.25, epochs: 6, ..sgd },
            Self::AwdLstm => Recipe {
                rate: 30.0,
                weight_decay: 1.2e-6,
                decay: Decay::Constant,
                average_after: Some(5),
                epochs: 500,
                ..sgd
            },
            Self::Tiny => Recipe { rate: 5e-3, epochs: 5, ..Recipe::default() },
        }
    }
}
