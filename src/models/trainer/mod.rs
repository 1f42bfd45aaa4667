//! The training loop that both models share.

mod checkpoint;
mod recipe;
mod run;

pub use recipe::{Algorithm, Decay, Recipe};
pub use run::{Event, Likelihood, Run, Start, Summary};

use std::sync::atomic::Ordering;
use std::time::Instant;

use serde_json::Value;

use super::stored::Stored;
use crate::error::ensure;
use crate::train::{Cluster, Schedule, WeightAverage};
use crate::{Module, Optimizer, Result, Rng, Tape, Var, Weights};
use checkpoint::Position;

const STEPS_PER_LOG_LINE: usize = 10;

/// One rank's forward pass over its share of a batch.
pub(super) struct Pass {
    /// What is minimised, summed over the tokens.
    pub objective: Var,
    /// The same without penalties.
    pub loss: f32,
    pub tokens: usize,
    /// A factor on this step's learning rate, the same on every rank.
    pub rate_factor: f32,
}

/// What the loop needs to know of a model and its data.
pub(super) trait Task {
    type Model: Stored + Clone;
    type Batch;

    /// Whatever must not change when a run is resumed, by name.
    fn settings(&self) -> Value;

    /// One epoch's batches.
    fn plan(&self, rng: &mut Rng) -> Result<Vec<Self::Batch>>;

    fn forward(
        &mut self,
        tape: &mut Tape,
        model: &Self::Model,
        batch: &Self::Batch,
        cluster: &Cluster,
    ) -> Result<Pass>;

    fn validates(&self) -> bool;

    /// The loss and any BLEU, if there is a validation text.
    fn validate(&self, model: &Self::Model) -> Result<Option<(f64, Option<f64>)>>;

    /// This rank's rows of any state that passes from batch to batch.
    fn carried(&self) -> Weights {
        Weights::default()
    }

    /// Takes over the [carried](Self::carried) rows of all ranks.
    fn carry(&mut self, _: &Weights) -> Result<()> {
        Ok(())
    }
}

/// A generator for one purpose at one point of a run. With these no generator needs saving.
fn generator(seed: u64, path: &[usize]) -> Rng {
    path.iter().fold(Rng::new(seed), |mut rng, &turn| Rng::new(rng.bits() ^ turn as u64))
}

/// Trains `model`, and leaves it with the weights of the folder's model.
pub(super) fn train<T: Task>(
    model: &mut T::Model,
    task: T,
    recipe: &Recipe,
    mut run: Run,
) -> Result<Summary> {
    let optimizer = recipe.build_optimizer()?;
    optimizer.check(model)?;
    let frozen: Vec<_> = model
        .params()
        .into_iter()
        .filter(|(_, param)| param.is_frozen())
        .map(|(name, _)| name)
        .collect();
    let precision = model.params().first().map(|(_, param)| param.device().precision());
    let settings = serde_json::json!({ "model": model.parts().0, "task": task.settings(), "frozen": frozen, "precision": precision });
    // Floats must be compared as they read back from a file.
    let settings = crate::files::parse_json("settings".as_ref(), settings.to_string().as_bytes())?;
    let agreed = run.cluster.gather::<Value>(&settings)?.iter().all(|other| *other == settings);
    ensure(agreed, "ranks", "the same data and settings on each", "a difference")?;
    run.cluster.broadcast_weights(model)?;
    let (average, best, at, last_save) =
        (WeightAverage::new(), Weights::default(), Position::default(), Instant::now());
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
    };
    trainer.restore()?;
    trainer.run.open_log(trainer.at.log_bytes)?;
    let interrupted = trainer.run_epochs()?;
    trainer.finish(interrupted)
}

struct Trainer<'a, 'r, T: Task> {
    model: &'a mut T::Model,
    task: T,
    recipe: &'a Recipe,
    run: &'a mut Run<'r>,
    optimizer: Optimizer,
    settings: Value,
    average: WeightAverage,
    /// The weights that validated best, if they are to be kept.
    best: Weights,
    at: Position,
    last_save: Instant,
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
            let (factor, averages) =
                (recipe.rate_factor(&self.at.history), recipe.averages(&self.at.history));
            if averages && self.average.count() == 0 {
                self.run.note("Averaging the weights from here on.".into());
            }
            while let Some(batch) = batches.get(self.at.batch) {
                if self.at.step >= last_step {
                    return Ok(false);
                }
                match self.step(batch, factor, averages, planned_steps)? {
                    [true, _] => return Ok(true),
                    [_, true] => self.save_sound(self.result()?)?,
                    _ => {}
                }
            }
            self.end_epoch()?;
        }
        Ok(false)
    }

    /// Returns whether any rank wants to stop, and whether any wants to save.
    fn step(
        &mut self,
        batch: &T::Batch,
        factor: f32,
        averages: bool,
        planned_steps: usize,
    ) -> Result<[bool; 2]> {
        let (started, recipe, cluster, step) =
            (Instant::now(), self.recipe, self.run.cluster, self.at.step);
        let mut tape = Tape::training(&mut generator(recipe.seed, &[1, step, cluster.rank()]));
        let pass = self.task.forward(&mut tape, self.model, batch, cluster)?;
        let mut gradients = tape.backward(&pass.objective)?;
        let tokens = cluster.average_gradients(self.model, &mut gradients, pass.tokens)?;
        let norm =
            gradients.clip_norm(if recipe.clip > 0.0 { recipe.clip } else { f32::INFINITY })?;
        let stop = self.run.stop.is_some_and(|flag| flag.load(Ordering::Relaxed));
        let all = cluster.gather(&(
            pass.loss.to_bits(),
            [stop, self.last_save.elapsed() >= self.run.save_every],
        ))?;
        let loss: f64 = all.iter().map(|&(bits, _)| f64::from(f32::from_bits(bits))).sum();
        let found = format_args!(
            "a loss of {} and a gradient of norm {norm}; try a lower rate",
            loss / tokens as f64
        );
        ensure(
            loss.is_finite() && norm.is_finite(),
            format_args!("step {}", step + 1),
            "finite numbers",
            found,
        )?;

        let factor =
            factor * pass.rate_factor * Schedule::constant().warm_up(recipe.warm_up).factor(step);
        self.optimizer.set_rate_factor(factor);
        self.optimizer.step(self.model, &gradients)?;
        if averages {
            self.average.update(self.model)?;
        }
        let at = &mut self.at;
        (at.step, at.batch, at.tokens) = (step + 1, at.batch + 1, at.tokens + tokens);
        at.seconds += started.elapsed().as_secs_f64();
        at.in_epoch.add(tokens, loss);
        at.unlogged.add(tokens, loss);
        let (epoch, rate, tokens_per_second) =
            (at.history.len() + 1, recipe.rate * factor, at.tokens as f64 / at.seconds);
        let event = |loss| Event::Step {
            step: step + 1,
            planned_steps,
            epoch,
            loss,
            rate,
            tokens_per_second,
        };
        self.run.tell(&event(loss / tokens.max(1) as f64));
        if at.step.is_multiple_of(STEPS_PER_LOG_LINE) {
            at.log_bytes += self.run.log(&event(std::mem::take(&mut at.unlogged).loss()))?;
        }
        Ok([0, 1].map(|wish| all.iter().any(|(_, wishes)| wishes[wish])))
    }

    /// The weights as they would be validated now.
    fn current(&self) -> Result<T::Model> {
        let mut model = self.model.clone();
        if self.average.count() > 0 {
            model.load_weights(self.average.weights())?;
        }
        Ok(model)
    }

    /// The best weights if they are kept, and otherwise the current ones.
    fn result(&self) -> Result<Weights> {
        if self.best.iter().next().is_some() {
            Ok(self.best.clone())
        } else {
            Ok(self.current()?.weights())
        }
    }

    /// Saves, unless the last update broke the weights: its loss was from before it.
    fn save_sound(&mut self, published: Weights) -> Result<()> {
        for (name, param) in self.model.params() {
            let finite =
                param.value().values()?.iter().fold(true, |finite, x| finite & x.is_finite());
            ensure(
                finite,
                format_args!("step {}", self.at.step),
                "finite weights",
                format_args!("NaN or infinity in {name}; try a lower rate"),
            )?;
        }
        self.save(published)
    }

    /// The first rank's validation loss, so that all ranks decide alike.
    fn validate(&mut self) -> Result<Option<f64>> {
        let own =
            if self.run.cluster.rank() == 0 { self.task.validate(&self.current()?)? } else { None };
        if let Some((loss, bleu)) = own {
            ensure(
                loss.is_finite(),
                format_args!("step {}", self.at.step),
                "a finite validation loss",
                loss,
            )?;
            let event = Event::Validation {
                step: self.at.step,
                epoch: self.at.history.len() + 1,
                loss,
                bleu,
            };
            self.run.tell(&event);
            self.at.log_bytes += self.run.log(&event)?;
        }
        Ok(self.run.cluster.gather(&own.map(|(loss, _)| loss))?[0])
    }

    fn end_epoch(&mut self) -> Result<()> {
        let (training, validation) =
            (std::mem::take(&mut self.at.in_epoch).loss(), self.validate()?);
        self.at.history.push(validation.unwrap_or(training));
        self.at.batch = 0;
        if self.recipe.keep_best && validation.is_some() && recipe::is_best(&self.at.history) {
            self.best = self.current()?.weights();
        }
        self.save_sound(self.result()?)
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
        if self.at.batch > 0 {
            self.save_sound(weights.clone())?;
        }
        self.model.load_weights(&weights)?;
        Ok(Summary {
            steps: self.at.step,
            epochs: self.at.history.len(),
            tokens_per_second: self.at.tokens as f64 / self.at.seconds.max(f64::MIN_POSITIVE),
            valid_perplexity: loss.filter(|_| self.task.validates() && !interrupted).map(f64::exp),
            interrupted,
        })
    }
}
