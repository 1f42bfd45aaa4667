//! Lengths of vectors, and vectors scaled by them.

use super::derivatives::Function;
use super::shapes::check_free_axis;
use super::{Operand, Tape, Var};
use crate::Result;
use crate::error::check_shape;
use crate::packed::{Either, Form, Join, Like, check_paired_rows};
use crate::primitives::{Binary, Unary};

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
}
