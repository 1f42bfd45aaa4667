//! Keeping a ruined model from replacing the last good checkpoint.

use std::time::Instant;

use super::Task;
use super::state::{Trainer, check_finite, check_perplexity};
use crate::text::MAX_VOCABULARY;
use crate::{Module, Result, Weights};

/// A perplexity above the size of the largest vocabulary is worse than guessing, in any model.
const HOPELESS: f64 = MAX_VOCABULARY as f64;

impl<T: Task> Trainer<'_, '_, T> {
    /// A save on the way. It waits while the model is hopeless, since that often ends in NaN.
    pub(super) fn save_unless_hopeless(&mut self) -> Result<()> {
        let was_waiting = self.owes_save;
        self.owes_save = self.is_hopeless()?;
        if !self.owes_save {
            return self.save(self.result()?);
        }
        self.last_save = Instant::now();
        if !was_waiting {
            self.run.note(format!(
                "Warning: after step {} the model is far worse than guessing, so saves wait until \
                 it recovers or the run ends.",
                self.at.step
            ));
        }
        Ok(())
    }

    /// The save as a run ends or is stopped.
    pub(super) fn save_last(&mut self, published: Weights) -> Result<()> {
        if self.is_hopeless()? {
            self.run
                .note("Warning: the model ends far worse than guessing; try a lower rate.".into());
        }
        self.save(published)
    }

    /// Tries the model out, since a step's loss is from before its update.
    ///
    /// # Errors
    /// If a weight or the perplexity is not finite.
    fn is_hopeless(&self) -> Result<bool> {
        let step = self.at.step;
        for (name, param) in self.model.params() {
            check_finite(param.is_finite()?, step, format_args!("the parameter {name}"))?;
        }
        let mut losses = Vec::new();
        if self.run.cluster.rank() == 0 {
            losses.push(self.task.sample_loss(self.model)?);
            if self.average.count() > 0 {
                losses.push(self.task.sample_loss(&self.current()?)?);
            }
        }
        for &loss in &losses {
            check_perplexity(loss, step, "the perplexity after the update")?;
        }
        // The first rank decides for all.
        Ok(self.run.cluster.gather(&losses.iter().any(|loss| loss.exp() > HOPELESS))?[0])
    }
}
