//! Element-wise operations on two operands.

use std::sync::Arc;

use super::broadcast::common_shape;
use super::derivatives::{self, Operator};
use super::{Operand, Tape, Var};
use crate::error::ensure;
use crate::packed::{Either, Flags, Form, Join, Sequences, check_same_rows};
use crate::{Result, Tensor, ops};

/// One operand, with its arrangement if it is ragged.
pub(super) type Side<'a> = (&'a Var, Option<&'a dyn Sequences>);

/// The arrangement of one operand's rows, as the other meets it.
///
/// It refuses plain rows beside ragged ones. With as many sequences as tokens, one row for each sequence
/// would pass for one for each token. Per-token losses are plain, but know whose rows they are.
fn rows_beside<'a>(
    operation: &str,
    (own, own_rows): Side<'a>,
    (other, other_rows): Side,
) -> Result<Option<&'a dyn Sequences>> {
    if own_rows.is_some() || other_rows.is_none() {
        return Ok(own_rows);
    }
    let (shape, other_shape) = (own.shape(), other.shape());
    ensure(
        own.tokens.is_some() || shape.len() != other_shape.len() || shape[0] == 1,
        operation,
        format_args!(
            "a ragged batch beside the ragged {other_shape:?} (see `repeat` and `Ragged::new`)"
        ),
        format_args!("the plain {shape:?}"),
    )?;
    Ok(own.tokens.as_deref().filter(|_| shape[0] != 1))
}

/// The shape of arithmetic's result, if the two operands may meet.
pub(super) fn common_shape_of(operation: &str, a: Side, b: Side) -> Result<Vec<usize>> {
    let (a_rows, b_rows) = (rows_beside(operation, a, b)?, rows_beside(operation, b, a)?);
    common_shape(operation, a_rows, a.0.shape(), b_rows, b.0.shape())
}

/// Arithmetic broadcasts as in NumPy and PyTorch. An `f32` is an operand too. Beside a ragged batch,
/// a plain operand is the same for every token: to give each sequence its own, [`Self::repeat`] it.
/// [`Self::eval`] takes the same arithmetic written with `+`, `-`, `*` and `/`.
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

    /// The larger of `a` and `b`. Where they are equal, they get half of the gradient each.
    pub fn maximum<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("maximum", a, b, derivatives::MAXIMUM)
    }

    /// The smaller of `a` and `b`. Where they are equal, they get half of the gradient each.
    pub fn minimum<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("minimum", a, b, derivatives::MINIMUM)
    }

    /// `a` where `condition` is true, and `b` elsewhere: `torch.where`. The side that is not taken may
    /// hold NaN, and gets a gradient of zero. The three broadcast, and if one of them is ragged, `a` or
    /// `b` must be.
    pub fn if_else<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &self,
        condition: &impl Flags,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        let (operation, form) = ("if_else", a.form().join(b.form()));
        let (flags, flag_rows) = (condition.flags(), condition.form().sequences());
        let (left, right) = (self.take(operation, a)?, self.take(operation, b)?);
        let are_losses = left.tokens.is_some() || right.tokens.is_some();
        let fits = flag_rows.is_none() || form.sequences().is_some() || are_losses;
        ensure(fits, operation, "a ragged `a` or `b` beside a ragged condition", "two plain ones")?;
        let (a_rows, b_rows) = (a.form().sequences(), b.form().sequences());
        let kept_if = |wanted: bool, x: Var, rows| {
            let dropped = Var::from(Tensor::from(flags.mapv(|flag| f32::from(flag != wanted))));
            self.apply_operator(operation, derivatives::UNLESS, (&x, rows), (&dropped, flag_rows))
        };
        let from_a = kept_if(true, left, a_rows)?;
        let from_b = kept_if(false, right, b_rows)?;
        let (a, b) = ((&from_a, a_rows.or(flag_rows)), (&from_b, b_rows.or(flag_rows)));
        Ok(form.wrap(self.apply_operator(operation, derivatives::ADD, a, b)?))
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
        let (a, b) = ((&left, a.form().sequences()), (&right, b.form().sequences()));
        self.apply_operator(operation, operator, a, b)
    }

    pub(super) fn apply_operator(
        &self,
        operation: &str,
        operator: Operator,
        a: Side,
        b: Side,
    ) -> Result<Var> {
        common_shape_of(operation, a, b)?;
        let (left, right) = (a.0.clone(), b.0.clone());
        let output = ops::binary(operator.forward, left.tensor.clone(), &right.tensor)?;
        let tokens = tokens_after(&left, &right, output.shape());
        let y =
            self.record(left.wants_gradient() || right.wants_gradient(), output, move |d, flow| {
                let (a, b) = (&left.tensor, &right.tensor);
                flow.add(left.source, || {
                    ops::sum_to((operator.by_a)(d.clone(), a, b)?, a.shape())
                })?;
                flow.add(right.source, || ops::sum_to((operator.by_b)(d, a, b)?, b.shape()))
            });
        Ok(Var { tokens, ..y })
    }
}

/// The arrangement that a result of this `shape` keeps from per-token losses among its operands.
fn tokens_after(a: &Var, b: &Var, shape: &[usize]) -> Option<Arc<dyn Sequences>> {
    let agree = check_same_rows("", a.tokens.as_deref(), b.tokens.as_deref()).is_ok();
    [a, b].into_iter().filter(|x| agree && x.shape() == shape).find_map(|x| x.tokens.clone())
}
