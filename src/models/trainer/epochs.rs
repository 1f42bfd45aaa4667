//! The loop over epochs.

use std::time::Instant;

use serde_json::Value;

use super::state::{Trainer, generator};
use super::step::{Phase, Wishes};
use super::{Recipe, Run, Summary, Task, settings};
use crate::error::ensure;
use crate::train::WeightAverage;
use crate::train::schema::Position;
use crate::{Module, Result, Weights};

/// Why the steps of an epoch came to an end.
#[derive(PartialEq)]
enum End {
    OfEpoch,
    OfRun,
    Interrupted,
}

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
    let settings = settings::describe(model, &task)?;
    let agreed = run.cluster.gather::<Value>(&settings)?.iter().all(|other| *other == settings);
    ensure(agreed, "ranks", "the same data and settings on each", "a difference")?;
    run.cluster.broadcast_weights(model)?;
    if let Some(exchange) = run.cluster.describe_exchange(model)? {
        run.note(exchange);
    }
    let mut trainer = Trainer {
        model,
        task,
        recipe,
        run: &mut run,
        optimizer,
        settings,
        average: WeightAverage::new(),
        best: Weights::default(),
        at: Position::default(),
        last_save: Instant::now(),
        owes_save: false,
        owes_kept_checkpoint: false,
    };
    trainer.restore()?;
    trainer.run.begin(&mut trainer.at.log_bytes)?;
    trainer.validate_start()?;
    let end = trainer.run_epochs()?;
    trainer.finish(end == End::Interrupted)
}

impl<T: Task> Trainer<'_, '_, T> {
    fn run_epochs(&mut self) -> Result<End> {
        // A run that was saved just after an epoch's last batch has that epoch's end still to do.
        while self.at.epochs < self.recipe.epochs
            && (self.recipe.has_steps_left(&self.at) || self.at.batch > 0)
        {
            match self.run_steps()? {
                End::OfEpoch => {}
                end => return Ok(end),
            }
            if self.recipe.valid_every.is_none() && !self.at.is_validated() {
                self.validate()?;
            }
            (self.at.epochs, self.at.batch) = (self.at.epochs + 1, 0);
            self.save_unless_hopeless()?;
        }
        Ok(End::OfRun)
    }

    /// Goes through what is left of the current epoch.
    fn run_steps(&mut self) -> Result<End> {
        let started = Instant::now();
        let batches = self.task.plan(&mut generator(self.recipe.seed, &[0, self.at.epochs]))?;
        self.at.seconds += started.elapsed().as_secs_f64();
        let (mut phase, mut packed) = (self.phase(batches.len()), None);
        loop {
            // This comes first, since a resumed run may have been saved just before a validation.
            if self.recipe.is_validation_due(&self.at) {
                self.validate()?;
                self.save_unless_hopeless()?;
                phase = self.phase(batches.len());
            }
            if self.at.batch >= batches.len() {
                return Ok(End::OfEpoch);
            }
            if !self.recipe.has_steps_left(&self.at) {
                return Ok(End::OfRun);
            }
            if phase.is_out_of_patience {
                self.run.note("Stopping early, since validation has stopped improving.".into());
                return Ok(End::OfRun);
            }
            match self.step(&batches[self.at.batch..], &mut packed, &phase)? {
                Wishes { stop: true, .. } => return Ok(End::Interrupted),
                Wishes { save: true, .. } => self.save_unless_hopeless()?,
                _ => {}
            }
        }
    }

    /// `batches` is their count in the current epoch.
    fn phase(&self, batches: usize) -> Phase {
        let (recipe, at) = (self.recipe, &self.at);
        let steps_in = |batches: usize| batches.div_ceil(recipe.accumulate);
        let in_later_epochs = (recipe.epochs - at.epochs - 1).saturating_mul(steps_in(batches));
        let in_this_epoch = steps_in(batches.saturating_sub(at.batch));
        let planned_steps = (at.step + in_this_epoch).saturating_add(in_later_epochs);
        Phase {
            rate_factor: recipe.rate_factor(at),
            averages: recipe.averages(&at.validations),
            is_out_of_patience: recipe.is_out_of_patience(&at.validations),
            planned_steps: planned_steps.min(recipe.steps.unwrap_or(usize::MAX)),
        }
    }
}
