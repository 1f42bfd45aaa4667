//! One update.

use std::sync::atomic::Ordering;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::events::now;
use super::state::{Trainer, check_finite, check_perplexity, generator};
use super::{Event, Pass, Task};
use crate::train::Schedule;
use crate::{Gradients, Result, Tape};

const STEPS_PER_LOG_LINE: usize = 10;

/// What holds for all steps until the next validation or epoch.
pub(super) struct Phase {
    pub rate_factor: f32,
    pub averages: bool,
    pub is_out_of_patience: bool,
    pub planned_steps: usize,
}

/// A step that is done, over all ranks.
struct Update {
    batches: usize,
    tokens: usize,
    summed_loss: f64,
    rate: f32,
    gradient_norm: f32,
}

/// What should happen after a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Wishes {
    pub stop: bool,
    pub save: bool,
}

impl<T: Task> Trainer<'_, '_, T> {
    /// Trains on the first of `batches`, or on as many as are accumulated. `packed` is the first if
    /// the step before has packed it, and gets the next step's first.
    pub(super) fn step(
        &mut self,
        batches: &[T::Batch],
        packed: &mut Option<T::Packed>,
        phase: &Phase,
    ) -> Result<Wishes> {
        let (recipe, cluster) = (self.recipe, self.run.cluster);
        let (started, step) = (Instant::now(), self.at.step);
        let (passes, mut gradients) = self.accumulate(batches, packed)?;
        let own_tokens = passes.iter().map(|pass| pass.tokens).sum();
        let tokens = cluster.average_gradients(self.model, &mut gradients, own_tokens)?;
        let gradient_norm = gradients.clip_norm(recipe.clip_norm.unwrap_or(f32::INFINITY))?;
        let own_loss = passes.iter().map(|pass| pass.loss.item()).sum::<Result<f32>>()?;
        let (summed_loss, wishes) = self.confer(own_loss)?;
        check_finite(summed_loss.is_finite(), step + 1, "the loss")?;
        check_perplexity(summed_loss / tokens.max(1) as f64, step + 1, "the perplexity")?;
        check_finite(gradient_norm.is_finite(), step + 1, "the gradient")?;

        let warm_up = Schedule::constant().warm_up(recipe.warm_up).factor(step);
        let batches = passes.len();
        let of_batches = passes.iter().map(|pass| pass.rate_factor).sum::<f32>() / batches as f32;
        let factor = phase.rate_factor * of_batches * warm_up;
        self.optimizer.set_rate_factor(factor);
        self.optimizer.step(self.model, &gradients)?;
        if phase.averages {
            if self.average.count() == 0 {
                self.run.note("Averaging the weights from here on.".into());
            }
            self.average.update(self.model)?;
        }
        self.owes_kept_checkpoint = false;
        self.at.seconds += started.elapsed().as_secs_f64();
        let update =
            Update { batches, tokens, summed_loss, rate: recipe.rate * factor, gradient_norm };
        self.advance(update, phase.planned_steps)?;
        Ok(wishes)
    }

    /// This rank's passes over the batches of one step, and the sum of their gradients.
    fn accumulate(
        &mut self,
        batches: &[T::Batch],
        packed: &mut Option<T::Packed>,
    ) -> Result<(Vec<Pass>, Gradients)> {
        let cluster = self.run.cluster;
        let (mut passes, mut gradients) = (Vec::new(), Gradients::new());
        for (index, batch) in batches.iter().enumerate().take(self.recipe.accumulate) {
            let batch = match packed.take() {
                Some(batch) => batch,
                None => self.task.pack(batch, cluster)?,
            };
            // The first batch has the masks of a run that does not accumulate.
            let mut masks = vec![1, self.at.step, cluster.rank()];
            masks.extend((index > 0).then_some(index));
            let tape = Tape::training(&mut generator(self.recipe.seed, &masks));
            let pass = self.task.forward(&tape, self.model, batch)?;
            gradients.accumulate(tape.backward(&pass.objective)?)?;
            passes.push(pass);
            // Nothing so far has waited for a GPU, so it is at work while the next batch is packed.
            let next = batches.get(index + 1);
            *packed = next.map(|next| self.task.pack(next, cluster)).transpose()?;
        }
        Ok((passes, gradients))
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
    fn advance(&mut self, update: Update, planned_steps: usize) -> Result<()> {
        let Update { batches, tokens, summed_loss, rate, gradient_norm } = update;
        let at = &mut self.at;
        at.step += 1;
        at.batch += batches;
        at.tokens += tokens;
        at.unvalidated.add(tokens, summed_loss);
        at.unlogged.add(tokens, summed_loss);
        at.unlogged_norms.push(gradient_norm);
        let event = |loss, gradient_norm| Event::Step {
            step: at.step,
            planned_steps,
            epoch: at.epochs + 1,
            loss,
            rate,
            gradient_norm,
            tokens_per_second: at.tokens as f64 / at.seconds,
            seconds: at.seconds,
            time: now(),
        };
        self.run.tell(&event(summed_loss / tokens.max(1) as f64, gradient_norm));
        if at.step.is_multiple_of(STEPS_PER_LOG_LINE) {
            let norms = std::mem::take(&mut at.unlogged_norms);
            let mean_norm = norms.iter().sum::<f32>() / norms.len() as f32;
            let loss = std::mem::take(&mut at.unlogged).loss();
            at.log_bytes += self.run.log(&event(loss, mean_norm))?;
        }
        Ok(())
    }
}
