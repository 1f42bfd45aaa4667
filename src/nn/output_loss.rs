//! An output layer fused with cross-entropy. It holds the logits of one block of tokens at a time.

use super::{CrossEntropy, LinearRecord, LinearRef, Targets};
use crate::packed::{Floats, Form, Ids};
use crate::primitives::{Binary, Unary};
use crate::{Gradients, Recorded, Result, Tensor, ops};

impl LinearRef<'_> {
    /// The cross-entropy of this layer's outputs for `x`, `[.., inputs]`, against `targets`, `[..]`,
    /// without ever holding all the logits.
    ///
    /// # Errors
    /// If the shapes or packings differ, or a target is not a class.
    pub fn cross_entropy<T: Ids + ?Sized>(
        self,
        x: &impl Floats,
        targets: &T,
        options: impl Into<CrossEntropy>,
    ) -> Result<Tensor> {
        self.prepare(x.tensor(), x.form(), targets, options.into())?.forward()
    }

    /// As [`Self::cross_entropy`], with a record for the backward pass.
    pub fn cross_entropy_train<T: Ids + ?Sized>(
        self,
        x: &impl Floats,
        targets: &T,
        options: impl Into<CrossEntropy>,
    ) -> Result<Recorded<Tensor, LinearLossRecord>> {
        self.prepare(x.tensor(), x.form(), targets, options.into())?.forward_train()
    }

    pub(crate) fn prepare<T: Ids + ?Sized>(
        self,
        input: Tensor,
        form: &impl Form,
        targets: &T,
        options: CrossEntropy,
    ) -> Result<Prepared> {
        let shape = self.output_shape(input.shape(), form)?;
        let targets = Targets::new(options, targets, &shape, form.sequences())?;
        Ok(Prepared { record: self.record(input), targets })
    }
}

/// A layer, its input and its targets, all checked.
#[derive(Debug)]
pub(crate) struct Prepared {
    record: LinearRecord,
    targets: Targets,
}

impl Prepared {
    pub fn forward(&self) -> Result<Tensor> {
        let Self { record, targets } = self;
        let (losses, _) = ops::linear_cross_entropy(
            record.layer().affine(),
            &record.input,
            &targets.labels,
            None,
        )?;
        targets.total.forward(&losses)
    }

    pub fn forward_train(self) -> Result<Recorded<Tensor, LinearLossRecord>> {
        self.record.layer().check_can_train()?;
        if !self.targets.total.is_scalar() {
            let output = self.forward()?;
            return Ok(Recorded {
                output,
                record: LinearLossRecord(Saved::Inputs(Box::new(self))),
            });
        }
        // A scalar's gradient is known up to a factor, so the logits need computing only once.
        let mut own = Gradients::new();
        let one = Tensor::scalar(self.record.layer().affine().location(), 1.0);
        let (output, d_input) = self.both_passes(&one, &mut own)?;
        Ok(Recorded { output, record: LinearLossRecord(Saved::Gradients { d_input, own }) })
    }

    /// The loss, and the input's gradient.
    fn both_passes(&self, d_total: &Tensor, gradients: &mut Gradients) -> Result<(Tensor, Tensor)> {
        let Self { record, targets } = self;
        let (layer, d_losses) = (record.layer(), targets.total.backward(d_total)?);
        let (losses, d_input) = layer.add_gradients(gradients, |sums| {
            let backward = Some((&d_losses, sums));
            ops::linear_cross_entropy(layer.affine(), &record.input, &targets.labels, backward)
        })?;
        Ok((targets.total.forward(&losses)?, d_input.expect("there was a backward pass")))
    }
}

/// What [`LinearRef::cross_entropy_train`] keeps for the backward pass.
#[derive(Debug)]
pub struct LinearLossRecord(Saved);

#[derive(Debug)]
enum Saved {
    /// Those of the input and the parameters, for a loss whose own gradient is 1.
    Gradients {
        d_input: Tensor,
        own: Gradients,
    },
    Inputs(Box<Prepared>),
}

impl LinearLossRecord {
    /// Adds the parameters' gradients to `gradients`, and returns the input's.
    ///
    /// # Errors
    /// Unless `d_output` has the shape of the loss.
    pub fn backward(self, d_output: &Tensor, gradients: &mut Gradients) -> Result<Tensor> {
        match self.0 {
            Saved::Inputs(kept) => {
                let (_, d_input) = kept.both_passes(d_output, gradients)?;
                Ok(d_input)
            }
            Saved::Gradients { d_input, mut own } => {
                if d_output.len() == 1 && d_output.known_item().is_none() {
                    // The factor is on a GPU, and reading it would make the host wait.
                    let factor = d_output.reshape(&[])?;
                    own.scale_by(&factor)?;
                    gradients.accumulate(own)?;
                    return ops::binary(Binary::Mul, d_input, &factor);
                }
                let factor = d_output.item()?;
                own.scale(factor);
                gradients.accumulate(own)?;
                if factor == 1.0 { Ok(d_input) } else { ops::unary(Unary::Scale(factor), &d_input) }
            }
        }
    }
}
