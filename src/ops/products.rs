//! Matrix products.

use super::gradient_sum::GradientSum;
use super::views::location_of;
use super::weight::Weight;
use crate::cpu::matmul::{self, Layout, Start, product};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::cuda::kernels::copy::{Piece, copy};
use crate::cuda::{self, Matrix};
use crate::device::{HOST, Location};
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
    pub fn location(self) -> Location {
        self.weight.device().location()
    }

    pub fn forward(self, x: &Tensor) -> Result<Tensor> {
        let outputs = self.weight.value().shape()[0];
        let mut y =
            Tensor::unfilled(self.location(), &with_axis(x.shape(), x.shape().len() - 1, outputs))?;
        match self.location() {
            HOST => self.forward_on_cpu(Threads::all(), y.features_mut()?, x.features()?)?,
            Some(gpu) => self.forward_on_gpu(&y.features_on(gpu)?, &x.features_on(gpu)?)?,
        }
        Ok(y)
    }

    pub fn input_gradient(self, d_y: &Tensor) -> Result<Tensor> {
        let inputs = self.weight.value().shape()[1];
        let mut d_x = Tensor::unfilled(
            self.location(),
            &with_axis(d_y.shape(), d_y.shape().len() - 1, inputs),
        )?;
        match self.location() {
            HOST => {
                self.input_gradient_on_cpu(Threads::all(), d_x.features_mut()?, d_y.features()?)?
            }
            Some(gpu) => {
                self.input_gradient_on_gpu(&d_x.features_on(gpu)?, &d_y.features_on(gpu)?)?
            }
        }
        Ok(d_x)
    }

    pub(super) fn forward_on_cpu(self, threads: Threads, y: MatMut, x: Mat) -> Result<()> {
        let bias = self.bias.map(|bias| bias.value().values()).transpose()?;
        let panels = self.weight.on_cpu()?.panels(threads, Layout::Transposed)?;
        product(threads, y, Start::bias(bias), x, panels);
        Ok(())
    }

    pub(super) fn input_gradient_on_cpu(
        self,
        threads: Threads,
        d_x: MatMut,
        d_y: Mat,
    ) -> Result<()> {
        let panels = self.weight.on_cpu()?.panels(threads, Layout::Plain)?;
        product(threads, d_x, Start::Zero, d_y, panels);
        Ok(())
    }

    pub(super) fn forward_on_gpu(self, y: &Matrix, x: &Matrix) -> Result<()> {
        let mut start = cuda::Start::Zero;
        if let Some(bias) = self.bias {
            let rows = Matrix::repeating(bias.value().array_on(y.gpu())?, y.rows);
            copy(&[Piece::new(y.clone(), rows)])?;
            start = cuda::Start::Output;
        }
        let (weight, precision) = (self.weight.on_gpu(y.gpu())?, self.weight.device().precision());
        cuda::product(y, start, x, &weight, Transposed::Right, precision)
    }

    pub(super) fn input_gradient_on_gpu(self, d_x: &Matrix, d_y: &Matrix) -> Result<()> {
        let (weight, precision) =
            (self.weight.on_gpu(d_x.gpu())?, self.weight.device().precision());
        cuda::product(d_x, cuda::Start::Zero, d_y, &weight, Transposed::Neither, precision)
    }
}

impl AffineSums {
    /// Adds the gradients from a pass on `x`, whose output has the gradient `d_y`.
    pub fn add(&mut self, d_y: &Tensor, x: &Tensor) -> Result<()> {
        let Some(gpu) = self.weight.location() else {
            return self.add_on_cpu(Threads::all(), d_y.features()?, x.features()?);
        };
        let d_y = d_y.features_on(gpu)?;
        self.weight.add_on_gpu(0, &d_y, Some(&x.features_on(gpu)?))?;
        self.bias.as_mut().map_or(Ok(()), |bias| bias.add_on_gpu(0, &d_y, None))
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
    let shape = [&a.shape()[..axis], &[rows, cols]].concat();
    let mut y = Tensor::unfilled(location_of([a, b]), &shape)?;
    match y.location() {
        HOST => {
            let (out, left, right) = (y.matrix_mut(axis)?, a.matrix(axis)?, b.matrix(axis)?);
            matmul::batched_product(Threads::all(), out, left, right, transposed, rows, cols)?;
        }
        Some(gpu) => {
            let (left, right) = (a.matrix_on(gpu, axis)?, b.matrix_on(gpu, axis)?);
            cuda::batched_product(&y.matrix_on(gpu, axis)?, &left, &right, transposed, rows, cols)?;
        }
    }
    Ok(y)
}
