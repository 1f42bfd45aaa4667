//! Matrix products.

use super::gradient_sum::GradientSum;
use super::weight::Weight;
use crate::cpu::matmul::{self, Layout, Start, product};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::primitives::Transposed;
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// `y = x Wᵀ + b` on the last axis.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    /// `[outputs, inputs]`.
    pub weight: &'a Weight,
    pub bias: Option<&'a Weight>,
}

/// The gradients of an [`Affine`]'s parameters.
pub struct AffineSums {
    pub weight: GradientSum,
    pub bias: Option<GradientSum>,
}

impl Affine<'_> {
    pub fn forward(self, x: &Tensor) -> Result<Tensor> {
        let outputs = self.weight.value().shape()[0];
        let mut y = Tensor::unfilled(&with_axis(x.shape(), x.shape().len() - 1, outputs))?;
        self.forward_on_cpu(Threads::all(), y.features_mut()?, x.features()?)?;
        Ok(y)
    }

    pub fn input_gradient(self, d_y: &Tensor) -> Result<Tensor> {
        let inputs = self.weight.value().shape()[1];
        let mut d_x = Tensor::unfilled(&with_axis(d_y.shape(), d_y.shape().len() - 1, inputs))?;
        self.input_gradient_on_cpu(Threads::all(), d_x.features_mut()?, d_y.features()?)?;
        Ok(d_x)
    }

    pub(super) fn forward_on_cpu(self, threads: Threads, y: MatMut, x: Mat) -> Result<()> {
        let bias = self.bias.map(|bias| bias.value().values()).transpose()?;
        let panels = self.weight.on_cpu()?.panels(threads, Layout::Transposed);
        product(threads, y, Start::bias(bias), x, panels);
        Ok(())
    }

    pub(super) fn input_gradient_on_cpu(
        self,
        threads: Threads,
        d_x: MatMut,
        d_y: Mat,
    ) -> Result<()> {
        let panels = self.weight.on_cpu()?.panels(threads, Layout::Plain);
        product(threads, d_x, Start::Zero, d_y, panels);
        Ok(())
    }
}

impl AffineSums {
    /// Adds the gradients from a pass on `x`, whose output has the gradient `d_y`.
    pub fn add(&mut self, d_y: &Tensor, x: &Tensor) -> Result<()> {
        self.add_on_cpu(Threads::all(), d_y.features()?, x.features()?)
    }

    pub(super) fn add_on_cpu(&mut self, threads: Threads, d_y: Mat, x: Mat) -> Result<()> {
        self.weight.add_product(threads, 0, d_y, x, self.bias.as_mut())
    }
}

/// The product of each pair of matrices, in f32. The two sides have the same leading axes.
pub fn batched_product(a: &Tensor, b: &Tensor, transposed: Transposed) -> Result<Tensor> {
    let axis = a.shape().len() - 2;
    let rows = a.shape()[if transposed == Transposed::Left { axis + 1 } else { axis }];
    let cols = b.shape()[if transposed == Transposed::Right { axis } else { axis + 1 }];
    let mut y = Tensor::unfilled(&[&a.shape()[..axis], &[rows, cols]].concat())?;
    let (out, left, right) = (y.matrix_mut(axis)?, a.matrix(axis)?, b.matrix(axis)?);
    matmul::batched_product(Threads::all(), out, left, right, transposed, rows, cols);
    Ok(y)
}
