//! The arithmetic of one convolution, forward and backward.
//!
//! N counts the input's rows and M the result's. There are K taps and G groups, and each group has I
//! inputs and O outputs.

use crate::error::filled_with;
use crate::indices::{Indices, NO_ROW};
use crate::packed::{Plain, RowMap};
use crate::primitives::Transposed;
use crate::{Result, Tensor, ops};

pub(crate) struct Convolution {
    /// `[N, G·I]`.
    pub(super) input: Tensor,
    /// `[G·O, I, K]`.
    pub(super) weight: Tensor,
    /// From the input to `[M, K, G·I]`.
    pub(super) taps: RowMap<Plain>,
}

impl Convolution {
    /// `[M, G·O]`.
    pub(super) fn forward(&self) -> Result<Tensor> {
        if self.is_depthwise() {
            return ops::convolve_depthwise(
                &self.input_of_each_filter()?,
                &self.taps.rows,
                &self.filters()?,
            );
        }
        let by_group =
            ops::batched_product(&self.patches()?, &self.matrices()?, Transposed::Right)?;
        join_groups(&by_group)
    }

    pub fn weight_gradient(&self, d: &Tensor) -> Result<Tensor> {
        let [outputs, inputs, taps] = self.weight_shape();
        if self.is_depthwise() {
            let d_filters = ops::depthwise_filter_gradient(
                d,
                &self.input_of_each_filter()?,
                &self.taps.rows,
                taps,
            )?;
            return ops::swap_axes(&d_filters, 0, 1)?.reshape(self.weight.shape());
        }
        let d_matrices =
            ops::batched_product(&self.split_groups(d)?, &self.patches()?, Transposed::Left)?;
        ops::swap_axes(&d_matrices.reshape(&[outputs, taps, inputs])?, 1, 2)
    }

    pub fn input_gradient(&self, d: &Tensor) -> Result<Tensor> {
        let ([outputs, inputs, taps], groups) = (self.weight_shape(), self.groups());
        let (rows, results) = (self.input.shape()[0], d.shape()[0]);
        if self.is_depthwise() {
            let d_each = ops::convolve_depthwise(d, &self.readers()?, &self.filters()?)?;
            let d_each = d_each.reshape(&[rows, groups, outputs / groups])?;
            return ops::sum_to(d_each, &[rows, groups, 1])?.reshape(self.input.shape());
        }
        let d_patches =
            ops::batched_product(&self.split_groups(d)?, &self.matrices()?, Transposed::Neither)?;
        let d_taps = join_groups(&d_patches.reshape(&[groups, results * taps, inputs])?)?;
        self.taps.backward(&d_taps.reshape(&[results, taps, groups * inputs])?)
    }

    fn weight_shape(&self) -> [usize; 3] {
        self.weight.shape().try_into().expect("a weight has three axes")
    }

    fn groups(&self) -> usize {
        self.input.shape()[1] / self.weight_shape()[1]
    }

    /// With one input for each group, products would be too thin to repay copying the taps.
    fn is_depthwise(&self) -> bool {
        self.weight_shape()[1] == 1
    }

    // The general case is one product for each group.

    /// `[G, M, K·I]`: what each row of the result reads.
    fn patches(&self) -> Result<Tensor> {
        let [_, inputs, taps] = self.weight_shape();
        let by_group = self.split_groups(&ops::gather(&self.input, &self.taps.rows, 0.0)?)?;
        by_group.reshape(&[self.groups(), self.taps.result[0], taps * inputs])
    }

    /// `[G, O, K·I]`.
    fn matrices(&self) -> Result<Tensor> {
        let [outputs, inputs, taps] = self.weight_shape();
        ops::swap_axes(&self.weight, 1, 2)?.reshape(&[
            self.groups(),
            outputs / self.groups(),
            taps * inputs,
        ])
    }

    /// From `[rows, G·width]` to `[G, rows, width]`.
    fn split_groups(&self, x: &Tensor) -> Result<Tensor> {
        let (rows, groups) = (x.shape()[0], self.groups());
        if groups == 1 {
            return x.reshape(&[1, rows, x.shape()[1]]);
        }
        ops::swap_axes(&x.reshape(&[rows, groups, x.shape()[1] / groups])?, 0, 1)
    }

    // The depthwise case has a kernel of its own.

    /// `[K, G·O]`.
    fn filters(&self) -> Result<Tensor> {
        let [outputs, _, taps] = self.weight_shape();
        ops::swap_axes(&self.weight.reshape(&[outputs, taps])?, 0, 1)
    }

    /// `[N, G·O]`: each column of the input, once for each of its filters.
    fn input_of_each_filter(&self) -> Result<Tensor> {
        let (rows, groups, outputs) =
            (self.input.shape()[0], self.groups(), self.weight_shape()[0]);
        ops::expand(&self.input.reshape(&[rows, groups, 1])?, &[rows, groups, outputs / groups])?
            .reshape(&[rows, outputs])
    }

    /// For each row of the input and each tap, the row of the result that reads it there.
    fn readers(&self) -> Result<Indices> {
        let taps = self.weight_shape()[2];
        let mut readers = filled_with(&[self.input.shape()[0], taps], NO_ROW)?;
        for (place, &source) in self.taps.rows.iter().enumerate().filter(|(_, row)| **row != NO_ROW)
        {
            readers[source * taps + place % taps] = place / taps;
        }
        Ok(readers.into())
    }
}

/// From `[G, rows, width]` to `[rows, G·width]`.
fn join_groups(x: &Tensor) -> Result<Tensor> {
    let (groups, rows, width) = (x.shape()[0], x.shape()[1], x.shape()[2]);
    let by_row = if groups == 1 { x.clone() } else { ops::swap_axes(x, 0, 1)? };
    by_row.reshape(&[rows, groups * width])
}
