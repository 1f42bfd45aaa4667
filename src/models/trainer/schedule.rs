//! What a recipe makes of the validations so far.

use super::{Decay, Metric, Recipe};
use crate::train::schema::{Position, Scores};

impl Recipe {
    pub(super) fn has_steps_left(&self, at: &Position) -> bool {
        self.steps.is_none_or(|steps| at.step < steps)
    }

    pub(super) fn is_validation_due(&self, at: &Position) -> bool {
        let is_due = |every| at.step > 0 && at.step.is_multiple_of(every);
        self.valid_every.is_some_and(is_due) && !at.is_validated()
    }

    pub(super) fn is_better(&self, new: &Scores, old: &Scores) -> bool {
        let rank = |scores: &Scores| match self.best_by {
            Metric::Perplexity => (None, -scores.loss),
            Metric::Bleu => (scores.bleu, -scores.loss),
            Metric::Chrf => (scores.chrf, -scores.loss),
        };
        rank(new) > rank(old)
    }

    /// The numbers of the validations that were better than all before them. The last is the best.
    fn improvements(&self, validations: &[Scores]) -> Vec<usize> {
        let mut found = Vec::new();
        for (number, scores) in validations.iter().enumerate() {
            if found.last().is_none_or(|&best| self.is_better(scores, &validations[best])) {
                found.push(number);
            }
        }
        found
    }

    pub(super) fn best(&self, validations: &[Scores]) -> Option<Scores> {
        self.improvements(validations).last().map(|&best| validations[best])
    }

    pub(super) fn is_out_of_patience(&self, validations: &[Scores]) -> bool {
        let validations = of_training(validations);
        let best = self.improvements(validations).pop();
        let waited = best.map_or(0, |best| validations.len() - 1 - best);
        self.patience.is_some_and(|patience| waited >= patience)
    }

    /// The factor on the rate.
    pub(super) fn rate_factor(&self, at: &Position) -> f32 {
        match self.decay {
            Decay::Constant => 1.0,
            Decay::Epochs => {
                let cuts = (at.epochs + 1).saturating_sub(self.decay_after.max(1));
                self.decay_factor.powf(cuts as f32)
            }
            Decay::Plateau => {
                let cuts = self.plateaus(of_training(&at.validations));
                std::iter::repeat_n(self.decay_factor, cuts).product()
            }
        }
    }

    /// How often the patience for a better validation has run out.
    fn plateaus(&self, validations: &[Scores]) -> usize {
        let mut bounds = self.improvements(validations);
        bounds.push(validations.len());
        let waits = bounds.windows(2).map(|pair| pair[1] - pair[0] - 1);
        waits.map(|wait| wait / self.decay_patience.saturating_add(1)).sum()
    }

    /// Whether the weights are averaged.
    pub(super) fn averages(&self, validations: &[Scores]) -> bool {
        let Some(wait) = self.average_after else { return false };
        let (validations, mut lowest) = (of_training(validations), f64::INFINITY);
        for (earlier, later) in validations.iter().zip(validations.iter().skip(1).skip(wait)) {
            lowest = lowest.min(earlier.loss);
            if later.loss > lowest {
                return true;
            }
        }
        false
    }
}

/// All but the one before the first step of fine-tuning.
fn of_training(validations: &[Scores]) -> &[Scores] {
    &validations[validations.partition_point(|scores| scores.step == 0)..]
}
