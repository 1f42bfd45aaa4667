//! Tensors as the CPU's kernels take them. Only `ops` can call these.

use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::error::check_size;
use crate::shape::fold;
use crate::{Result, Tensor};

impl Tensor {
    /// A tensor whose every element the caller has still to write.
    pub(super) fn unfilled(shape: &[usize]) -> Result<Self> {
        Ok(Self::on_host(Buffer::unfilled(check_size("a result", shape)?), shape))
    }

    /// A matrix whose columns are the axes from `axis` on.
    pub(super) fn matrix(&self, axis: usize) -> Result<Mat<'_>> {
        let (rows, cols) = fold(self.shape(), axis);
        Ok(Mat::new(self.values()?, rows, cols))
    }

    pub(super) fn matrix_mut(&mut self, axis: usize) -> Result<MatMut<'_>> {
        let (rows, cols) = fold(self.shape(), axis);
        Ok(MatMut::new(self.values_mut()?, rows, cols))
    }

    /// A matrix whose columns are the last axis.
    pub(super) fn features(&self) -> Result<Mat<'_>> {
        self.matrix(self.shape().len().saturating_sub(1))
    }

    pub(super) fn features_mut(&mut self) -> Result<MatMut<'_>> {
        self.matrix_mut(self.shape().len().saturating_sub(1))
    }
}
