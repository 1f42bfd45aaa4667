//! Lengths of vectors, and vectors scaled by them.

use super::axes::sums_along;
use super::derivatives::Function;
use super::shapes::check_free_axis;
use super::{Operand, Tape, Var};
use crate::error::check_shape;
use crate::ops::{binary, unary};
use crate::packed::{Either, Form, Join, Like, check_paired_rows};
use crate::primitives::{Binary, Unary};
use crate::{Error, Result, Tensor};

/// The least norm that a cosine divides by, which is PyTorch's.
const LEAST_NORM: f32 = 1e-8;

impl Tape {
    /// The Euclidean norm along `axis`, without that axis. At zero its gradient is zero.
    pub fn norm<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("norm", x)?;
        check_free_axis("norm", x, input.shape(), axis)?;
        let squares = self.sum(&self.mul(&input, &input)?, axis)?;
        let root = Function::by_output(Unary::Sqrt, Binary::NormBackward);
        Ok(x.form().wrap(self.apply_function(root, &squares)?))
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
        check_paired_rows(operation, a.form().sequences(), b.form().sequences())?;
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
        let count = Tensor::from(x.shape()[axis] as f32);
        let mean = move |x: Tensor| binary(Binary::Div, sums_along(x, axis)?, &count);
        let centred = binary(Binary::Sub, x.tensor.clone(), &mean(x.tensor.clone())?)?;
        let variance = mean(binary(Binary::Mul, centred.clone(), &centred)?)?;
        let deviation = unary(Unary::Sqrt, &binary(Binary::Add, variance, &epsilon.into())?)?;
        let scale = binary(Binary::Div, 1.0.into(), &deviation)?;
        let y = binary(Binary::Mul, centred, &scale)?;
        Ok(self.record_unary(x, y.clone(), move |d| {
            // The parts of `d` that would only change a line's variance or its mean have no effect.
            let slope = mean(binary(Binary::Mul, d.clone(), &y)?)?;
            let to_variance = binary(Binary::Mul, y, &slope)?;
            let lost = binary(Binary::Add, to_variance, &mean(d.clone())?)?;
            binary(Binary::Mul, binary(Binary::Sub, d, &lost)?, &scale)
        }))
    }
}
