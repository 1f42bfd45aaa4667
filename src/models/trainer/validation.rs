//! Validation, and the choice of the run's result.

use super::events::now;
use super::state::{Trainer, check_perplexity};
use super::{Event, Summary, Task, Validation};
use crate::train::schema::Scores;
use crate::{Module, Result};

/// With the rate multiplied by less than this, a model hardly learns any more.
const STALLED: f32 = 0.001;

impl<T: Task> Trainer<'_, '_, T> {
    /// Validates a model that is to be fine-tuned, unless a resumed run has done so.
    pub(super) fn validate_start(&mut self) -> Result<()> {
        let is_due = self.recipe.fine_tune && self.at.step == 0 && !self.at.is_validated();
        if is_due && self.task.validator().is_some() { self.validate() } else { Ok(()) }
    }

    /// A validation that counts for the best model, the plateau and the patience.
    pub(super) fn validate(&mut self) -> Result<()> {
        let loss = std::mem::take(&mut self.at.unvalidated).loss();
        let training = Scores { step: self.at.step, loss, bleu: None, chrf: None };
        let measured = self.measure()?;
        if measured.is_some_and(|scores| self.recipe.keep_best && self.is_best(&scores)) {
            self.best = self.current()?.weights();
        }
        let factor_before = self.recipe.rate_factor(&self.at);
        self.at.validations.push(measured.unwrap_or(training));
        if factor_before >= STALLED && self.recipe.rate_factor(&self.at) < STALLED {
            self.run.note(format!(
                "Warning: plateaus have cut the rate to under {STALLED} of what it was. If that is too \
                 early, resume with a higher decay patience."
            ));
        }
        Ok(())
    }

    fn is_best(&self, scores: &Scores) -> bool {
        let best = self.recipe.best(&self.at.validations);
        best.is_none_or(|best| self.recipe.is_better(scores, &best))
    }

    /// Measures the model and logs that. All ranks get the first one's scores, so that they decide alike.
    fn measure(&mut self) -> Result<Option<Scores>> {
        let validator = self.task.validator().filter(|_| self.run.cluster.rank() == 0);
        let own = validator.map(|validate| validate(&self.current()?)).transpose()?;
        let (step, mut scores) = (self.at.step, None);
        if let Some(Validation { loss, bleu, chrf, samples }) = own {
            check_perplexity(loss, step, "the validation perplexity")?;
            let epoch = self.at.epochs + usize::from(self.at.batch > 0);
            let event = Event::Validation { step, epoch, loss, bleu, chrf, samples, time: now() };
            self.run.tell(&event);
            self.at.log_bytes += self.run.log(&event)?;
            scores = Some(Scores { step, loss, bleu, chrf });
        }
        self.owes_kept_checkpoint = true;
        Ok(self.run.cluster.gather(&scores)?[0])
    }

    /// Saves what is still to be saved, and leaves the model with the weights of the folder's.
    pub(super) fn finish(mut self, interrupted: bool) -> Result<Summary> {
        let (validations, mut weights) = (&self.at.validations, self.result()?);
        let mut scores = if self.recipe.keep_best {
            self.recipe.best(validations)
        } else {
            validations.last().copied()
        };
        // A validation outside the schedule chooses the result, and changes nothing that a resumed run sees.
        if !self.at.is_validated() && !interrupted {
            let last = self.measure()?;
            if !self.recipe.keep_best || last.is_none_or(|last| self.is_best(&last)) {
                (scores, weights) = (last, self.current()?.weights());
            }
        }
        if !self.at.is_validated() || self.owes_save {
            self.save_last(weights.clone())?;
        }
        self.model.load_weights(&weights)?;
        let scores = scores.filter(|_| self.task.validator().is_some() && !interrupted);
        if scores.is_some_and(|scores| scores.step == 0) {
            self.run.note(
                "Warning: no validation was better than the one before the first step, so the result \
                 is the model that the run started from. Try a lower rate."
                    .into(),
            );
        }
        Ok(Summary {
            steps: self.at.step,
            epochs: self.at.epochs,
            tokens_per_second: self.at.tokens as f64 / self.at.seconds.max(f64::MIN_POSITIVE),
            valid_perplexity: scores.map(|scores| scores.loss.exp()),
            valid_bleu: scores.and_then(|scores| scores.bleu),
            valid_chrf: scores.and_then(|scores| scores.chrf),
            interrupted,
        })
    }
}
