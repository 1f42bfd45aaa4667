//! Tensors as the backends take them. Only `ops` can call these.

use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cuda::{Array, Element, Gpu, Matrix};
use crate::device::{HOST, Location};
use crate::error::check_size;
use crate::shape::fold;
use crate::{Result, Tensor};

/// Where work on these tensors runs: on the GPU of the first that is on one, or else on the host.
pub(super) fn location_of<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> Location {
    operands.into_iter().find_map(Tensor::location)
}

impl Tensor {
    /// A tensor whose every element the caller has still to write.
    pub(super) fn unfilled(location: Location, shape: &[usize]) -> Result<Self> {
        let len = check_size("a result", shape)?;
        Ok(match location {
            HOST => Self::on_host(Buffer::unfilled(shape)?, shape),
            Some(gpu) => Self::on_gpu(Array::unfilled(gpu, len, Element::F32)?, shape),
        })
    }

    fn last_axis(&self) -> usize {
        self.shape().len().saturating_sub(1)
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

    /// The same on a GPU. A kernel may write to it only if the tensor is [new](Self::unfilled).
    pub(super) fn matrix_on(&self, gpu: &'static Gpu, axis: usize) -> Result<Matrix> {
        let (rows, cols) = fold(self.shape(), axis);
        Ok(Matrix::new(self.array_on(gpu)?, rows, cols))
    }

    pub(super) fn matrix_mut_on(&mut self, gpu: &'static Gpu, axis: usize) -> Result<Matrix> {
        let (rows, cols) = fold(self.shape(), axis);
        Ok(Matrix::new(self.array_mut_on(gpu)?, rows, cols))
    }

    /// A matrix whose columns are the last axis.
    pub(super) fn features(&self) -> Result<Mat<'_>> {
        self.matrix(self.last_axis())
    }

    pub(super) fn features_mut(&mut self) -> Result<MatMut<'_>> {
        self.matrix_mut(self.last_axis())
    }

    pub(super) fn features_on(&self, gpu: &'static Gpu) -> Result<Matrix> {
        self.matrix_on(gpu, self.last_axis())
    }

    pub(super) fn features_mut_on(&mut self, gpu: &'static Gpu) -> Result<Matrix> {
        self.matrix_mut_on(gpu, self.last_axis())
    }
}
