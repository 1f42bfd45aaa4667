//! Losses on the tape.

use std::sync::Arc;

use super::derivatives::{BINARY_CROSS_ENTROPY, KL_TERM, Operator, SQUARED_ERROR, SUB};
use super::{Operand, Tape, Var};
use crate::error::{check_shape, ensure};
use crate::nn::{Targets, Total};
use crate::packed::{Form, Ids, Sequences, check_paired_rows};
use crate::{CrossEntropy, Error, LinearRef, Loss, Recorded, Result};

/// The arrangement of a loss's rows, if it has one for each token of a ragged batch.
fn tokens_of(total: Loss, sequences: Option<&dyn Sequences>) -> Option<Arc<dyn Sequences>> {
    sequences.filter(|_| total == Loss::PerToken).map(Sequences::shared)
}

/// The target of an element-wise loss has the shape of the prediction, or is a single `f32`.
impl Tape {
    /// Totals losses that you have computed, one in each element. With [`Loss::Sum`] or
    /// [`Loss::Mean`] it is also the sum or mean of all the elements of any value.
    pub fn loss(&self, losses: &impl Operand, total: Loss) -> Result<Var> {
        self.total(&self.take("loss", losses)?, losses.form().sequences(), total)
    }

    fn total(&self, losses: &Var, sequences: Option<&dyn Sequences>, total: Loss) -> Result<Var> {
        let tokens = tokens_of(total, sequences);
        let total = Total::new(total, losses.shape(), sequences, losses.tensor.len() as f64)?;
        let output = total.forward(&losses.tensor)?;
        Ok(Var { tokens, ..self.record_unary(losses, output, move |d| total.backward(&d)) })
    }

    /// The cross-entropy of `logits`, `[.., classes]`, against `targets`, `[..]`. Unlike in PyTorch
    /// the classes are always the last axis.
    pub fn cross_entropy<T: Ids + ?Sized>(
        &self,
        logits: &impl Operand,
        targets: &T,
        options: impl Into<CrossEntropy>,
    ) -> Result<Var> {
        let input = self.take("cross_entropy", logits)?;
        let (options, sequences) = (options.into(), logits.form().sequences());
        let tokens = tokens_of(options.loss, sequences.or(targets.form().sequences()));
        let targets = Targets::new(options, targets, input.shape(), sequences)?;
        let (output, kept) = (targets.forward(&input.tensor)?, input.tensor.clone());
        Ok(Var { tokens, ..self.record_unary(&input, output, move |d| targets.backward(kept, &d)) })
    }

    /// [`Self::linear`] and [`Self::cross_entropy`] in one, which never holds all the logits.
    pub fn linear_cross_entropy<'a, T: Ids + ?Sized>(
        &self,
        layer: impl Into<LinearRef<'a>>,
        x: &impl Operand,
        targets: &T,
        options: impl Into<CrossEntropy>,
    ) -> Result<Var> {
        let (layer, input) = (layer.into(), self.take("linear_cross_entropy", x)?);
        let options = options.into();
        let tokens = tokens_of(options.loss, x.form().sequences().or(targets.form().sequences()));
        let prepared = layer.prepare(input.tensor.clone(), x.form(), targets, options)?;
        if !self.is_recording() {
            return Ok(Var { tokens, ..self.record(false, prepared.forward()?, |_, _| Ok(())) });
        }
        let Recorded { output, record } = prepared.forward_train()?;
        let source = input.source;
        let loss = self.record(true, output, move |d, flow| {
            let d_input = record.backward(&d, flow.gradients)?;
            flow.add(source, || Ok(d_input))
        });
        Ok(Var { tokens, ..loss })
    }

    /// `(prediction - target)²`, as PyTorch's `mse_loss`.
    pub fn squared_error(
        &self,
        prediction: &impl Operand,
        target: &impl Operand,
        total: Loss,
    ) -> Result<Var> {
        let losses = self.compare("squared_error", prediction, target, SQUARED_ERROR)?;
        self.total(&losses, prediction.form().sequences().or(target.form().sequences()), total)
    }

    /// Half the squared error up to an error of `delta`, and a straight line from there: PyTorch's `huber_loss`.
    ///
    /// # Errors
    /// Also unless `delta` is positive.
    pub fn huber(
        &self,
        prediction: &impl Operand,
        target: &impl Operand,
        delta: f32,
        total: Loss,
    ) -> Result<Var> {
        ensure(delta > 0.0, "huber: delta", "a positive number", delta)?;
        let error = self.compare("huber", prediction, target, SUB)?;
        let slope = self.clamp(&error, -delta, delta)?;
        let losses = self.mul(&slope, &self.sub(&error, &self.mul(&slope, &0.5)?)?)?;
        self.total(&losses, prediction.form().sequences().or(target.form().sequences()), total)
    }

    /// The binary cross-entropy of `logits` against the probabilities `target`.
    pub fn binary_cross_entropy_with_logits(
        &self,
        logits: &impl Operand,
        target: &impl Operand,
        total: Loss,
    ) -> Result<Var> {
        let losses =
            self.compare("binary_cross_entropy_with_logits", logits, target, BINARY_CROSS_ENTROPY)?;
        self.total(&losses, logits.form().sequences().or(target.form().sequences()), total)
    }

    /// The Kullback-Leibler divergence of `log_probabilities` from the probabilities `target`, both
    /// `[.., classes]`. A token's loss is the sum over its classes, so the mean is PyTorch's `batchmean`.
    pub fn kl_divergence(
        &self,
        log_probabilities: &impl Operand,
        target: &impl Operand,
        total: Loss,
    ) -> Result<Var> {
        let terms = self.compare("kl_divergence", log_probabilities, target, KL_TERM)?;
        let sequences = log_probabilities.form().sequences().or(target.form().sequences());
        if terms.shape().len() <= usize::from(sequences.is_some()) {
            return Err(Error::shape("kl_divergence", "[.., classes]", terms.shape()));
        }
        let losses = self.sum(&terms, terms.shape().len() - 1)?;
        self.total(&losses, sequences, total)
    }

    /// Refuses the broadcast of `[B, 1]` against `[B]`, which would quietly train on nonsense.
    fn compare(
        &self,
        operation: &str,
        prediction: &impl Operand,
        target: &impl Operand,
        loss: Operator,
    ) -> Result<Var> {
        let (own, wanted) = (prediction.var(), target.var());
        if !wanted.shape().is_empty() {
            check_paired_rows(operation, prediction.form().sequences(), target.form().sequences())?;
            check_shape(format_args!("{operation}: target"), wanted.shape(), own.shape())?;
        }
        self.broadcast(operation, &own, &wanted, loss)
    }
}
