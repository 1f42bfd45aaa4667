//! Reductions over groups of rows, forward and backward.

use super::{Floats, Groups, Reduction};
use crate::error::check_shape;
use crate::ops::{self, Reduced};
use crate::{Error, Recorded, Result, Tensor};

impl Groups {
    /// From `[N, ..]` to `[groups, ..]`.
    ///
    /// # Errors
    /// Unless `x` has the N rows that the groups were made for.
    pub fn reduce(&self, x: &impl Floats, reduction: Reduction) -> Result<Tensor> {
        Ok(self.reduce_train(x, reduction)?.output)
    }

    /// As [`Self::reduce`], with a record for the backward pass.
    pub fn reduce_train(
        &self,
        x: &impl Floats,
        reduction: Reduction,
    ) -> Result<Recorded<Tensor, ReduceRecord>> {
        self.warn_of_another_order(x);
        let x = x.tensor();
        if x.shape().first() != Some(&self.source_rows()) {
            return Err(Error::shape("reduce", format!("[{}, ..]", self.source_rows()), x.shape()));
        }
        let reduced = ops::reduce(&x, self.segments(), reduction)?;
        let output = reduced.output.clone();
        Ok(Recorded { output, record: ReduceRecord { groups: self.clone(), reduced } })
    }
}

/// What [`Groups::reduce_train`] keeps for the backward pass.
#[derive(Debug)]
pub struct ReduceRecord {
    groups: Groups,
    reduced: Reduced,
}

impl ReduceRecord {
    /// The gradient of the input from that of the output. Rows in no group get zero.
    ///
    /// # Errors
    /// Unless `d_output` has the output's shape.
    pub fn backward(self, d_output: &Tensor) -> Result<Tensor> {
        check_shape("reduce: d_output", d_output.shape(), self.reduced.output.shape())?;
        self.reduced.backward(self.groups.segments(), d_output)
    }
}
