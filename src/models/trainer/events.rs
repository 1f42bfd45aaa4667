//! What a run reports.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// What a run tells its [observer](super::Run::observe). Its log holds the same, one JSON object a
/// line, with the steps merged in tens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// Something that the user should know, such as a count of skipped pairs.
    #[non_exhaustive]
    Note {
        /// A sentence.
        text: String,
    },
    /// An update is done.
    #[non_exhaustive]
    Step {
        /// The updates so far.
        step: usize,
        /// An estimate of the updates in the whole run.
        planned_steps: usize,
        /// The epoch, from 1.
        epoch: usize,
        /// The mean loss of the update's tokens, without any penalties.
        loss: f64,
        /// The learning rate.
        rate: f32,
        /// The norm of the gradient of the mean loss, before it is clipped.
        #[serde(default)]
        gradient_norm: f32,
        /// See [`Summary::tokens_per_second`].
        tokens_per_second: f64,
        /// The time spent in training so far, without loading, validation and saving.
        #[serde(default)]
        seconds: f64,
        /// The clock's time, in seconds since 1970.
        #[serde(default)]
        time: f64,
    },
    /// The model is validated.
    #[non_exhaustive]
    Validation {
        /// The updates so far.
        step: usize,
        /// The epoch, from 1. It is 0 before the first step.
        epoch: usize,
        /// The mean cross-entropy of the validation text.
        loss: f64,
        /// A translator's BLEU on it, decoding greedily, unless that
        /// [means nothing](crate::text::Bleu::is_meaningful) for this text.
        bleu: Option<f64>,
        /// The chrF of the same translations.
        chrf: Option<f64>,
        /// The first few of them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        samples: Vec<Sample>,
        /// The clock's time, in seconds since 1970.
        #[serde(default)]
        time: f64,
    },
}

/// A validation pair, and what the model made of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// The sentence to translate.
    pub source: String,
    /// Its translation in the validation text.
    pub reference: String,
    /// The model's.
    pub translation: String,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The updates in all, those before a resumption included.
    pub steps: usize,
    /// The epochs that were completed.
    pub epochs: usize,
    /// Target tokens over the time of the training loop, without loading, validation and saving.
    pub tokens_per_second: f64,
    /// The perplexity of the resulting model on the validation text.
    pub valid_perplexity: Option<f64>,
    /// A translator's BLEU there, as in [`Event::Validation`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_bleu: Option<f64>,
    /// Its chrF.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_chrf: Option<f64>,
    /// Whether the run was [told to stop](super::Run::stop_when) before its end.
    pub interrupted: bool,
}

/// The seconds since 1970, to the millisecond.
pub(super) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1000.0
}
