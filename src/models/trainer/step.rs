//! One update.

use std::sync::atomic::Ordering;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::state::{Trainer, check_finite, check_perplexity, generator};
use super::{Event, Task};
use crate::train::Schedule;
use crate::{Result, Tape};

const STEPS_PER_LOG_LINE: usize = 10;

/// What holds for all the steps of an epoch.
pub(super) struct Epoch {
    pub rate_factor: f32,
    pub averages: bool,
    pub planned_steps: usize,
}

/// What should happen after a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Wishes {
    pub stop: bool,
    pub save: bool,
}

impl<T: Task> Trainer<'_, '_, T> {
    /// Trains on the first of `batches`. `packed` is that batch if the step before has packed it, and
    /// gets the next one.
    pub(super) fn step(
        &mut self,
        batches: &[T::Batch],
        packed: &mut Option<T::Packed>,
        epoch: &Epoch,
    ) -> Result<Wishes> {
        let (recipe, cluster) = (self.recipe, self.run.cluster);
        let (started, step) = (Instant::now(), self.at.step);
        let batch = match packed.take() {
            Some(batch) => batch,
            None => self.task.pack(&batches[0], cluster)?,
        };
        let tape = Tape::training(&mut generator(recipe.seed, &[1, step, cluster.rank()]));
        let pass = self.task.forward(&tape, self.model, batch)?;
        let mut gradients = tape.backward(&pass.objective)?;
        // Nothing so far has waited for a GPU, so it is at work while the next batch is packed.
        *packed = batches.get(1).map(|next| self.task.pack(next, cluster)).transpose()?;
        let tokens = cluster.average_gradients(self.model, &mut gradients, pass.tokens)?;
        let norm = gradients.clip_norm(recipe.clip_norm.unwrap_or(f32::INFINITY))?;
        let (loss, wishes) = self.confer(pass.loss.item()?)?;
        check_finite(loss.is_finite(), step + 1, "the loss")?;
        check_perplexity(loss / tokens.max(1) as f64, step + 1, "the perplexity")?;
        check_finite(norm.is_finite(), step + 1, "the gradient")?;

        let warm_up = Schedule::constant().warm_up(recipe.warm_up).factor(step);
        let factor = epoch.rate_factor * pass.rate_factor * warm_up;
        self.optimizer.set_rate_factor(factor);
        self.optimizer.step(self.model, &gradients)?;
        if epoch.averages {
            self.average.update(self.model)?;
        }
        self.at.seconds += started.elapsed().as_secs_f64();
        self.advance(tokens, loss, recipe.rate * factor, epoch.planned_steps)?;
        Ok(wishes)
    }

    /// The sum of all ranks' losses, and whatever any of them wishes.
    fn confer(&self, loss: f32) -> Result<(f64, Wishes)> {
        let own = Wishes {
            stop: self.run.stop.is_some_and(|flag| flag.load(Ordering::Relaxed)),
            save: self.last_save.elapsed() >= self.run.save_every,
        };
        // As bits, since JSON has no NaN.
        let all = self.run.cluster.gather(&(loss.to_bits(), own))?;
        let wishes = Wishes {
            stop: all.iter().any(|(_, wishes)| wishes.stop),
            save: all.iter().any(|(_, wishes)| wishes.save),
        };
        Ok((all.iter().map(|&(bits, _)| f64::from(f32::from_bits(bits))).sum(), wishes))
    }

    /// Counts a step that is done, and reports it.
    fn advance(&mut self, tokens: usize, loss: f64, rate: f32, planned_steps: usize) -> Result<()> {
        let at = &mut self.at;
        at.step += 1;
        at.batch += 1;
        at.tokens += tokens;
        at.in_epoch.add(tokens, loss);
        at.unlogged.add(tokens, loss);
        let (step, epoch) = (at.step, at.history.len() + 1);
        let tokens_per_second = at.tokens as f64 / at.seconds;
        let event =
            |loss| Event::Step { step, planned_steps, epoch, loss, rate, tokens_per_second };
        self.run.tell(&event(loss / tokens.max(1) as f64));
        if step.is_multiple_of(STEPS_PER_LOG_LINE) {
            at.log_bytes += self.run.log(&event(std::mem::take(&mut at.unlogged).loss()))?;
        }
        Ok(())
    }
}
