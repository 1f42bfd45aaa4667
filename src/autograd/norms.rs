//! Lengths of vectors, and vectors scaled by them.

use super::axes::spread_sums;
use super::shapes::check_free_axis;
use super::{Operand, Tape, Var};
use crate::error::check_shape;
use crate::packed::{Either, Form, Join, Like, check_same_rows};
use crate::{Error, Result, Tensor};

/// The least norm that a cosine divides by, which is PyTorch's.
const LEAST_NORM: f32 = 1e-8;

impl Tape {
    /// The Euclidean norm along `axis`, without that axis. At zero its gradient is zero.
    pub fn norm<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("norm", x)?;
        check_free_axis("norm", x, input.shape(), axis)?;
        let squares = self.sum(&self.mul(&input, &input)?, axis)?;
        let derivative = |d, y| if y == 0.0 { 0.0 } else { d / (2.0 * y) };
        Ok(x.form().wrap(self.by_output("norm", &squares, |x| x.map(f32::sqrt), derivative)?))
    }

    /// The cosine between `a` and `b` along `axis`, without that axis. Both have the same shape.
    pub fn cosine_similarity<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
        axis: usize,
    ) -> Result<Either<A, B, Var>> {
        let operation = "cosine_similarity";
        let (left, right) = (self.take(operation, a)?, self.take(operation, b)?);
        check_same_rows(operation, a.form().sequences(), b.form().sequences())?;
        check_shape(operation, right.shape(), left.shape())?;
        check_free_axis(operation, a, left.shape(), axis)?;
        check_free_axis(operation, b, right.shape(), axis)?;
        let norm = |x: &Var| self.maximum(&self.norm(x, axis)?, &LEAST_NORM);
        let dot = self.sum(&self.mul(&left, &right)?, axis)?;
        let cosine = self.div(&dot, &self.mul(&norm(&left)?, &norm(&right)?)?)?;
        Ok(a.form().join(b.form()).wrap(cosine))
    }

    /// Each line along the last axis, moved to mean 0 and scaled to variance 1.
    pub(super) fn standardize(&self, x: &Var, epsilon: f32) -> Result<Var> {
        let Some(axis) = x.shape().len().checked_sub(1) else {
            return Err(Error::shape("layer_norm", "[.., features]", x.shape()));
        };
        let count = x.shape()[axis] as f32;
        let mean = move |x: Tensor| spread_sums(x, axis)?.map(|sum| sum / count);
        let centred = x.tensor.clone().zip(&mean(x.tensor.clone())?, |x, mean| x - mean)?;
        let scale =
            mean(centred.map(|x| x * x)?)?.map(|variance| (variance + epsilon).sqrt().recip())?;
        let y = centred.zip(&scale, |x, scale| x * scale)?;
        Ok(self.record_unary(x, y.clone(), move |d| {
            let along = mean(d.clone().zip(&y, |d, y| d * y)?)?.zip(&y, |mean, y| mean * y)?;
            let lost = along.zip(&mean(d.clone())?, |along, mean| along + mean)?;
            d.zip(&lost, |d, lost| d - lost)?.zip(&scale, |d, scale| d * scale)
        }))
    }
}
