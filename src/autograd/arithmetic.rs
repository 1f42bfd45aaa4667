//! Element-wise operations on two operands.

use super::broadcast::common_shape;
use super::derivatives::{self, Operator};
use super::{Operand, Tape, Var};
use crate::error::ensure;
use crate::packed::{Batch, Either, Form, Join};
use crate::{Result, ops};

/// Refuses rows that are not ragged beside rows that are. With as many sequences as tokens, one row
/// for each sequence would pass for one for each token.
fn check_no_plain_rows(
    operation: &str,
    plain: &impl Batch,
    shape: &[usize],
    other: &impl Batch,
    other_shape: &[usize],
) -> Result<()> {
    let mixed = plain.form().sequences().is_none() && other.form().sequences().is_some();
    ensure(
        !mixed || shape.len() != other_shape.len() || shape[0] == 1,
        operation,
        format_args!(
            "a ragged batch beside the ragged {other_shape:?} (see `repeat` and `Ragged::new`)"
        ),
        format_args!("the plain {shape:?}"),
    )
}

/// Arithmetic broadcasts as in NumPy and PyTorch. An `f32` is an operand too. Beside a ragged batch,
/// a plain operand is the same for every token: to give each sequence its own, [`Self::repeat`] it.
impl Tape {
    /// `a + b`.
    pub fn add<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("add", a, b, derivatives::ADD)
    }

    /// `a - b`.
    pub fn sub<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("sub", a, b, derivatives::SUB)
    }

    /// `a * b`.
    pub fn mul<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("mul", a, b, derivatives::MUL)
    }

    /// `a / b`.
    pub fn div<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("div", a, b, derivatives::DIV)
    }

    /// The larger of `a` and `b`. Equals get half of the gradient each.
    pub fn maximum<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("maximum", a, b, derivatives::MAXIMUM)
    }

    /// The smaller of `a` and `b`. Equals get half of the gradient each.
    pub fn minimum<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("minimum", a, b, derivatives::MINIMUM)
    }

    fn binary<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        operation: &str,
        a: &A,
        b: &B,
        operator: Operator,
    ) -> Result<Either<A, B, Var>> {
        Ok(a.form().join(b.form()).wrap(self.broadcast(operation, a, b, operator)?))
    }

    pub(super) fn broadcast(
        &self,
        operation: &str,
        a: &impl Operand,
        b: &impl Operand,
        operator: Operator,
    ) -> Result<Var> {
        let (left, right) = (self.take(operation, a)?, self.take(operation, b)?);
        check_no_plain_rows(operation, a, left.shape(), b, right.shape())?;
        check_no_plain_rows(operation, b, right.shape(), a, left.shape())?;
        common_shape(operation, a, left.shape(), b, right.shape())?;
        self.apply_operator(operator, left, right)
    }

    fn apply_operator(&self, operator: Operator, left: Var, right: Var) -> Result<Var> {
        let output = ops::binary(operator.forward, left.tensor.clone(), &right.tensor)?;
        Ok(self.record(left.wants_gradient() || right.wants_gradient(), output, move |d, flow| {
            let (a, b) = (&left.tensor, &right.tensor);
            flow.add(left.source, || ops::sum_to((operator.by_a)(d.clone(), a, b)?, a.shape()))?;
            flow.add(right.source, || ops::sum_to((operator.by_b)(d, a, b)?, b.shape()))
        }))
    }
}
