//! The language model.

mod config;
mod evaluate;
mod generate;
mod model;
mod preset;
mod sampling;
mod training;

pub use config::{Context, LmConfig, LmRecipe};
pub use evaluate::ScoredToken;
pub use model::LanguageModel;
pub use preset::LmPreset;
pub use sampling::Sampling;
