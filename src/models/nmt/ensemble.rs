//! Several translators as one.

use super::Translator;
use crate::error::ensure;
use crate::text::Vocabulary;
use crate::{Result, Tape, Var};

/// The tokens in one batch of inference. A search counts each once for each place in its beam.
pub(super) const BATCH_TOKENS: usize = 4096;

/// Translators that decide together: each token gets the mean of their probabilities for it. They
/// need the same vocabularies, and may differ in all else.
///
/// ```no_run
/// use packrnn::models::{Ensemble, TranslateOptions, Translator};
///
/// let models = [Translator::load("seed-1")?, Translator::load("seed-2")?];
/// let translations = Ensemble::new(&models)?.translate(&["zwei"], &TranslateOptions::default())?;
/// println!("{}", translations[0][0].text);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Ensemble<'a> {
    pub(super) models: &'a [Translator],
}

impl<'a> Ensemble<'a> {
    /// An ensemble of `models`.
    ///
    /// # Errors
    /// If there are none, or their vocabularies differ.
    pub fn new(models: &'a [Translator]) -> Result<Self> {
        ensure(!models.is_empty(), "ensemble", "at least one model", "none")?;
        let ensemble = Self { models };
        for (number, model) in (1..).zip(models) {
            let is_alike = model.source_vocabulary() == ensemble.source_vocabulary()
                && model.target_vocabulary() == ensemble.target_vocabulary();
            let name = format!("ensemble: model {number}");
            ensure(is_alike, name, "the vocabularies of the first", "others")?;
        }
        Ok(ensemble)
    }

    pub(super) fn of_one(model: &'a Translator) -> Self {
        Self { models: std::slice::from_ref(model) }
    }

    pub(super) fn source_vocabulary(&self) -> &Vocabulary {
        self.models[0].source_vocabulary()
    }

    pub(super) fn target_vocabulary(&self) -> &Vocabulary {
        self.models[0].target_vocabulary()
    }
}

/// The logarithm of the mean probability, from each model's log-probabilities.
pub(super) fn mix(tape: &Tape, log_probabilities: &[Var]) -> Result<Var> {
    if let [only] = log_probabilities {
        return Ok(only.clone());
    }
    let log_sum = tape.logsumexp(&tape.stack(log_probabilities, 0)?, 0)?;
    tape.sub(&log_sum, &(log_probabilities.len() as f32).ln())
}
