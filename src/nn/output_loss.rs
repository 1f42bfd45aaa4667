//! An output layer fused with cross-entropy. It holds the logits of one block of tokens at a time.

use super::{CrossEntropy, LinearRecord, LinearRef, Targets};
use crate::kernels::parallel::even_parts;
use crate::kernels::{Buffer, MatMut, Sheet, Start, product};
use crate::packed::{Floats, Form, Ids};
use crate::{Gradients, Recorded, Result, Tensor};

/// Logits in a block, so that they stay in the last cache while they are used three times.
const BLOCK_LOGITS: usize = 1 << 21;
/// A smaller block would not repay a pass over the weights and their gradient.
const BLOCK_TOKENS: usize = 480;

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
        Ok(Prepared(self.record(input), Targets::new(options, targets, &shape, form.sequences())?))
    }
}

/// A layer, its input and its targets, all checked.
#[derive(Debug)]
pub(crate) struct Prepared(LinearRecord, Targets);

impl Prepared {
    pub fn forward(&self) -> Result<Tensor> {
        Ok(pass(&self.0, &self.1, None)?.0)
    }

    pub fn forward_train(self) -> Result<Recorded<Tensor, LinearLossRecord>> {
        // A scalar's gradient is known up to a factor, so the logits need computing only once.
        if self.1.total.is_scalar() {
            let mut gradients = Gradients::new();
            let (output, d_input) = pass(&self.0, &self.1, Some((&1.0.into(), &mut gradients)))?;
            return Ok(Recorded {
                output,
                record: LinearLossRecord(Kept::Gradients(d_input, gradients)),
            });
        }
        Ok(Recorded {
            output: self.forward()?,
            record: LinearLossRecord(Kept::Inputs(Box::new(self))),
        })
    }
}

/// The loss and, if a gradient comes with it, that of the input.
fn pass(
    record: &LinearRecord,
    targets: &Targets,
    backward: Option<(&Tensor, &mut Gradients)>,
) -> Result<(Tensor, Tensor)> {
    let (layer, x) = (record.layer(), record.input.features()?);
    let classes = layer.weight.shape()[0];
    let mut backward = match backward {
        Some((d_total, gradients)) => Some((targets.total.backward(d_total)?, gradients)),
        None => None,
    };
    let d_shape = if backward.is_some() { record.input.shape() } else { &[0] };
    let mut d_input = Buffer::stale(d_shape.iter().product());
    let mut losses = Vec::with_capacity(x.rows());
    let most = (BLOCK_LOGITS / classes.max(1)).max(BLOCK_TOKENS);
    // Even with no tokens there is one block, which gives the parameters gradients of zero.
    for rows in even_parts(x.rows(), most).chain((x.rows() == 0).then_some(0..0)) {
        let (mut logits, block) = (Sheet::stale(rows.len(), classes), x.row_block(rows.clone()));
        product(logits.view_mut(), layer.start()?, block, layer.weight.transposed_panels()?);
        let d_losses = backward.as_ref().map(|(d_losses, _)| d_losses.values()).transpose()?;
        losses.extend(targets.score(rows.start, logits.view_mut(), d_losses));
        if let Some((_, gradients)) = &mut backward {
            let out = MatMut::new(&mut d_input, x.rows(), x.cols()).block(rows, 0..x.cols());
            product(out, Start::Zero, logits.view(), layer.weight.panels()?);
            gradients.add_outer(layer.outer(), logits.view(), block)?;
        }
    }
    let loss = targets.total.forward(&ndarray::Array1::from(losses).into())?;
    Ok((loss, Tensor::new(d_input, d_shape)))
}

/// What [`LinearRef::cross_entropy_train`] keeps for the backward pass.
#[derive(Debug)]
pub struct LinearLossRecord(Kept);

#[derive(Debug)]
enum Kept {
    /// Those of the input and the parameters, for a loss whose own gradient is 1.
    Gradients(Tensor, Gradients),
    Inputs(Box<Prepared>),
}

impl LinearLossRecord {
    /// Adds the parameters' gradients to `gradients`, and returns the input's.
    ///
    /// # Errors
    /// Unless `d_output` has the shape of the loss.
    pub fn backward(self, d_output: &Tensor, gradients: &mut Gradients) -> Result<Tensor> {
        match self.0 {
            Kept::Inputs(kept) => Ok(pass(&kept.0, &kept.1, Some((d_output, gradients)))?.1),
            Kept::Gradients(d_input, mut own) => {
                let factor = d_output.item()?;
                own.scale(factor);
                gradients.accumulate(own)?;
                if factor == 1.0 { Ok(d_input) } else { d_input.map(|d| d * factor) }
            }
        }
    }
}
