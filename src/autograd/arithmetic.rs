//! Element-wise operations on two operands, each with its derivatives.

use super::broadcast::{common_shape, expand, sum_to};
use super::{Operand, Tape, Var};
use crate::error::ensure;
use crate::packed::{Batch, Either, Form, Join};
use crate::{Result, Tensor};

/// From the result's gradient and both operands to the gradient of one of them, before any summing.
pub(super) type Partial = fn(Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// Those of `a - b`.
pub(super) const DIFFERENCE: [Partial; 2] = [|d, _, _| Ok(d), |d, _, _| d.map(|d| -d)];

/// `d` times `slope` of each pair of elements.
pub(super) fn chain(
    d: Tensor,
    a: &Tensor,
    b: &Tensor,
    slope: impl Fn(f32, f32) -> f32 + Sync,
) -> Result<Tensor> {
    a.clone().zip(b, slope)?.zip(&d, |slope, d| slope * d)
}

/// The share of an extreme's gradient that goes to `a`, if the larger side takes it.
fn share_of_larger(a: f32, b: f32) -> f32 {
    if a == b { 0.5 } else { f32::from(a > b) }
}

/// Refuses rows that are not ragged beside rows that are. With as many sequences as tokens, one row
/// for each sequence would pass for one for each token.
fn check_no_plain_rows(
    operation: &str,
    plain: (&impl Batch, &Var),
    other: (&impl Batch, &Var),
) -> Result<()> {
    let (shape, others) = (plain.1.shape(), other.1.shape());
    let mixed = plain.0.form().sequences().is_none() && other.0.form().sequences().is_some();
    ensure(
        !mixed || shape.len() != others.len() || shape[0] == 1,
        operation,
        format_args!(
            "a ragged batch beside the ragged {others:?} (see `repeat` and `Ragged::new`)"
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
        self.binary("add", a, b, |a, b| a + b, [|d, _, _| Ok(d), |d, _, _| Ok(d)])
    }

    /// `a - b`.
    pub fn sub<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("sub", a, b, |a, b| a - b, DIFFERENCE)
    }

    /// `a * b`.
    pub fn mul<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary(
            "mul",
            a,
            b,
            |a, b| a * b,
            [|d, _, b| d.zip(b, |d, b| d * b), |d, a, _| d.zip(a, |d, a| d * a)],
        )
    }

    /// `a / b`.
    pub fn div<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        let partials: [Partial; 2] =
            [|d, _, b| d.zip(b, |d, b| d / b), |d, a, b| chain(d, a, b, |a, b| -(a / b) / b)];
        self.binary("div", a, b, |a, b| a / b, partials)
    }

    /// The larger of `a` and `b`. Equals share the gradient.
    pub fn maximum<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        let partials: [Partial; 2] =
            [|d, a, b| chain(d, a, b, share_of_larger), |d, a, b| chain(d, b, a, share_of_larger)];
        self.binary("maximum", a, b, |a, b| if a > b || a.is_nan() { a } else { b }, partials)
    }

    /// The smaller of `a` and `b`. Equals share the gradient.
    pub fn minimum<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        let partials: [Partial; 2] =
            [|d, a, b| chain(d, b, a, share_of_larger), |d, a, b| chain(d, a, b, share_of_larger)];
        self.binary("minimum", a, b, |a, b| if a < b || a.is_nan() { a } else { b }, partials)
    }

    fn binary<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        operation: &str,
        a: &A,
        b: &B,
        f: impl Fn(f32, f32) -> f32 + Sync,
        partials: [Partial; 2],
    ) -> Result<Either<A, B, Var>> {
        Ok(a.form().join(b.form()).wrap(self.broadcast(operation, a, b, f, partials)?))
    }

    pub(super) fn broadcast(
        &self,
        operation: &str,
        a: &impl Operand,
        b: &impl Operand,
        f: impl Fn(f32, f32) -> f32 + Sync,
        partials: [Partial; 2],
    ) -> Result<Var> {
        let sides = [self.take(operation, a)?, self.take(operation, b)?];
        check_no_plain_rows(operation, (a, &sides[0]), (b, &sides[1]))?;
        check_no_plain_rows(operation, (b, &sides[1]), (a, &sides[0]))?;
        let shape = common_shape(operation, (a, sides[0].shape()), (b, sides[1].shape()))?;
        let (a, b) = (expand(&sides[0].tensor, &shape)?, expand(&sides[1].tensor, &shape)?);
        let output = a.clone().zip(&b, f)?;
        Ok(self.record(sides.iter().any(Var::wants_gradient), output, move |d, flow| {
            let add = |(side, partial): (&Var, Partial)| {
                flow.add(side.source, || sum_to(partial(d.clone(), &a, &b)?, side.shape()))
            };
            sides.iter().zip(partials).try_for_each(add)
        }))
    }
}
