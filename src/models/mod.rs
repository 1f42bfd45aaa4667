//! A language model and a translator, written on the tape, with their trainer and beam search.

mod average;
mod common;
mod lm;
mod nmt;
mod output;
mod stored;
mod trainer;

pub use lm::{Context, LanguageModel, LmConfig, LmPreset, LmRecipe, Sampling, ScoredToken};
pub use nmt::{
    Ensemble, Evaluation, NmtConfig, NmtRecipe, TranslateOptions, Translation, Translator,
};
pub use trainer::{Decay, Event, Metric, Recipe, Run, Sample, Start, Summary};

pub use crate::nn::search::{Hypothesis, Search};
pub use crate::train::likelihood::Likelihood;
