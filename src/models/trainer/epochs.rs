//! The loop over epochs, with validation and the choice of the result.

use std::time::Instant;

use serde_json::Value;

use super::state::{Trainer, check_perplexity, generator};
use super::step::{Epoch, Wishes};
use super::{Event, Recipe, Run, Summary, Task, Validation, recipe};
use crate::error::ensure;
use crate::models::stored::Stored;
use crate::train::WeightAverage;
use crate::train::schema::Position;
use crate::{Module, Result, Weights};

/// Trains `model`, and leaves it with the weights of the folder's model.
pub(in crate::models) fn train<T: Task>(
    model: &mut T::Model,
    task: T,
    recipe: &Recipe,
    mut run: Run,
) -> Result<Summary> {
    for (_, param) in model.params() {
        param.device().check_can_train()?;
    }
    let optimizer = recipe.build_optimizer()?;
    optimizer.check(model)?;
    let frozen: Vec<_> = model
        .params()
        .into_iter()
        .filter(|(_, param)| param.is_frozen())
        .map(|(name, _)| name)
        .collect();
    let precision = model.params().first().map(|(_, param)| param.device().precision());
    let settings = serde_json::json!({
        "model": model.parts().0,
        "task": task.settings(),
        "frozen": frozen,
        "precision": precision,
    });
    // Floats must be compared as they read back from a file.
    let settings = crate::files::parse_json("settings".as_ref(), settings.to_string().as_bytes())?;
    let agreed = run.cluster.gather::<Value>(&settings)?.iter().all(|other| *other == settings);
    ensure(agreed, "ranks", "the same data and settings on each", "a difference")?;
    run.cluster.broadcast_weights(model)?;
    if let Some(exchange) = run.cluster.describe_exchange(model)? {
        run.note(exchange);
    }
    let average = WeightAverage::new();
    let best = Weights::default();
    let at = Position::default();
    let last_save = Instant::now();
    let mut trainer = Trainer {
        model,
        task,
        recipe,
        run: &mut run,
        optimizer,
        settings,
        average,
        best,
        at,
        last_save,
        owes_save: false,
    };
    trainer.restore()?;
    trainer.run.open_log(&mut trainer.at.log_bytes)?;
    let interrupted = trainer.run_epochs()?;
    trainer.finish(interrupted)
}

impl<T: Task> Trainer<'_, '_, T> {
    /// Returns whether the run was told to stop.
    fn run_epochs(&mut self) -> Result<bool> {
        let (recipe, last_step) = (self.recipe, self.recipe.steps.unwrap_or(usize::MAX));
        // A run that was saved just after an epoch's last batch has that epoch's end still to do.
        while self.at.history.len() < recipe.epochs
            && (self.at.step < last_step || self.at.batch > 0)
        {
            if recipe.is_out_of_patience(&self.at.history) {
                self.run.note("Stopping early, since validation has stopped improving.".into());
                break;
            }
            let (started, epoch) = (Instant::now(), self.at.history.len());
            let batches = self.task.plan(&mut generator(recipe.seed, &[0, epoch]))?;
            self.at.seconds += started.elapsed().as_secs_f64();
            let remaining =
                (recipe.epochs - epoch).saturating_mul(batches.len()).saturating_sub(self.at.batch);
            let planned_steps = self.at.step.saturating_add(remaining).min(last_step);
            let epoch = Epoch {
                rate_factor: recipe.rate_factor(&self.at.history),
                averages: recipe.averages(&self.at.history),
                planned_steps,
            };
            if epoch.averages && self.average.count() == 0 {
                self.run.note("Averaging the weights from here on.".into());
            }
            let mut packed = None;
            while self.at.batch < batches.len() {
                if self.at.step >= last_step {
                    return Ok(false);
                }
                match self.step(&batches[self.at.batch..], &mut packed, &epoch)? {
                    Wishes { stop: true, .. } => return Ok(true),
                    Wishes { save: true, .. } => self.save_unless_hopeless()?,
                    _ => {}
                }
            }
            self.end_epoch()?;
        }
        Ok(false)
    }

    /// The first rank's validation loss, so that all ranks decide alike.
    fn validate(&mut self) -> Result<Option<f64>> {
        let validator = self.task.validator().filter(|_| self.run.cluster.rank() == 0);
        let own = validator.map(|validate| validate(&self.current()?)).transpose()?;
        if let Some(Validation { loss, bleu }) = own {
            check_perplexity(loss, self.at.step, "the validation perplexity")?;
            let event = Event::Validation {
                step: self.at.step,
                epoch: self.at.history.len() + 1,
                loss,
                bleu,
            };
            self.run.tell(&event);
            self.at.log_bytes += self.run.log(&event)?;
        }
        Ok(self.run.cluster.gather(&own.map(|own| own.loss))?[0])
    }

    fn end_epoch(&mut self) -> Result<()> {
        let training = std::mem::take(&mut self.at.in_epoch).loss();
        let validation = self.validate()?;
        self.at.history.push(validation.unwrap_or(training));
        self.at.batch = 0;
        if self.recipe.keep_best && validation.is_some() && recipe::is_best(&self.at.history) {
            self.best = self.current()?.weights();
        }
        self.save_unless_hopeless()
    }

    fn finish(mut self, interrupted: bool) -> Result<Summary> {
        let (history, mut weights) = (self.at.history.iter().copied(), self.result()?);
        let mut loss =
            if self.recipe.keep_best { history.reduce(f64::min) } else { history.last() };
        // Validation within an epoch chooses the result, and changes nothing that a resumed run sees.
        if self.at.batch > 0 && !interrupted {
            let now = self.validate()?;
            if !(self.recipe.keep_best && now.zip(loss).is_some_and(|(now, best)| best <= now)) {
                (loss, weights) = (now, self.current()?.weights());
            }
        }
        if self.at.batch > 0 || self.owes_save {
            self.save_last(weights.clone())?;
        }
        self.model.load_weights(&weights)?;
        Ok(Summary {
            steps: self.at.step,
            epochs: self.at.history.len(),
            tokens_per_second: self.at.tokens as f64 / self.at.seconds.max(f64::MIN_POSITIVE),
            valid_perplexity: loss
                .filter(|_| self.task.validator().is_some() && !interrupted)
                .map(f64::exp),
            interrupted,
        })
    }
}
