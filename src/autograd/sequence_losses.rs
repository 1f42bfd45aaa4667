//! Losses that sum over all the paths through a sequence.

use super::{Operand, Tape, Var};
use crate::error::ensure;
use crate::packed::{Arrangement, Ids, Sequences};
use crate::primitives::{Paths, Unary};
use crate::{Crf, Ctc, Loss, Result, Tensor, ops};

impl Tape {
    /// The negative log-likelihood of `tags` under a [`Crf`], given `[N, K]` emissions. [`Loss::Mean`]
    /// divides by the count of tokens. An empty sequence has a loss of zero.
    ///
    /// # Errors
    /// Also if the tags take a forbidden transition, or `total` is [`Loss::PerToken`].
    pub fn crf_loss<L: Arrangement>(
        &self,
        crf: &Crf,
        emissions: &impl Operand<Form = L>,
        tags: &impl Ids<Form = L>,
        total: Loss,
    ) -> Result<Var> {
        let (input, arrangement) = (self.take("crf_loss", emissions)?, emissions.form());
        let tags = crf.check_tags(tags, arrangement)?;
        let lattice = crf.lattice(&input.tensor, arrangement, Paths::All)?;
        let (source, params) = (input.source, crf.table_parts().map(Var::from));
        let losses = self.record(true, lattice.losses(&tags)?, move |d, flow| {
            let [d_emissions, d_table] = lattice.losses_backward(&tags, &d)?;
            let count = d_table.shape()[1];
            let d_parts =
                ops::slices(&d_table, 0, &[0..count, count..count + 1, count + 1..count + 2])?;
            for (param, d_part) in params.iter().zip(d_parts) {
                flow.add(param.source, || d_part.reshape(param.shape()))?;
            }
            flow.add(source, || Ok(d_emissions))
        });
        let divisor = arrangement.row_count();
        self.total_of_sequences("crf_loss", losses, total, |_| divisor as f32)
    }

    /// The loss of [`Ctc`], as PyTorch's `ctc_loss`. [`Loss::Mean`] divides each sequence's loss by the
    /// length of its target, and takes the mean of those. Time and memory grow with each sequence's
    /// frames times its labels.
    ///
    /// A target needs a frame for each label, and one between equal neighbours. If it is impossible only
    /// because log-probabilities are -inf, its loss is +inf, or zero with `zero_infinity`, and it gives no
    /// gradient.
    ///
    /// # Errors
    /// Also if a target holds the blank, or has too few frames unless `zero_infinity` is set, or `total`
    /// is [`Loss::PerToken`].
    pub fn ctc_loss(
        &self,
        ctc: &Ctc,
        log_probabilities: &impl Operand<Form: Arrangement>,
        targets: &impl Ids<Form: Arrangement>,
        total: Loss,
    ) -> Result<Var> {
        let input = self.take("ctc_loss", log_probabilities)?;
        let lattices =
            ctc.lattices(&input.tensor, log_probabilities.form(), targets, Paths::All)?;
        let mut losses = lattices.losses.clone();
        if ctc.zero_infinity {
            losses = ops::unary(Unary::ZeroIfInfinite, &losses)?;
        }
        let losses = self.record_unary(&input, losses, move |d| lattices.backward(&d));
        let lengths = targets.form().sizes();
        let divisor = |sequence: usize| lengths[sequence].max(1) as f32 * lengths.len() as f32;
        self.total_of_sequences("ctc_loss", losses, total, divisor)
    }

    /// `losses` are `[B]`. In a mean, each is divided by `divisor` of its sequence.
    fn total_of_sequences(
        &self,
        operation: &str,
        mut losses: Var,
        total: Loss,
        divisor: impl Fn(usize) -> f32,
    ) -> Result<Var> {
        ensure(total != Loss::PerToken, operation, "Mean, Sum or PerSequence", "PerToken")?;
        if total == Loss::Mean {
            let divisors = (0..losses.shape()[0]).map(|sequence| divisor(sequence).max(1.0));
            losses = self.div(&losses, &Tensor::from_list(divisors.collect()))?;
        }
        if total == Loss::PerSequence { Ok(losses) } else { self.loss(&losses, Loss::Sum) }
    }
}
