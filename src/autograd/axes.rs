//! Operations along one axis.

use ndarray::ArrayD;

use super::shapes::check_free_axis;
use super::{Operand, Tape, Var};
use crate::error::filled_with;
use crate::ops::{self, binary, unary};
use crate::packed::{Form, Like};
use crate::primitives::{Binary, Unary};
use crate::shape::{fold, with_axis, without_axis};
use crate::{Groups, Recorded, Reduction, Result, Tensor};

/// The sums along `axis`, which stays with a size of 1.
fn sums_along(x: Tensor, axis: usize) -> Result<Tensor> {
    let shape = with_axis(x.shape(), axis, 1);
    ops::sum_to(x, &shape)
}

/// Applies `f`, which works along the last axis, along `axis`.
fn along(x: &Tensor, axis: usize, f: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let last = x.shape().len() - 1;
    ops::swap_axes(&f(&ops::swap_axes(x, axis, last)?)?, axis, last)
}

/// Reductions remove their axis. For all elements at once see [`Self::loss`], and for the time axis
/// of a ragged batch [`Self::pool`] and [`Self::softmax_over_time`].
impl Tape {
    /// The sum along `axis`.
    pub fn sum<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.scaled_sum("sum", x, axis, |_| 1.0)
    }

    /// The mean along `axis`, or 0 if that is empty.
    pub fn mean<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.scaled_sum("mean", x, axis, |terms| (terms.max(1) as f32).recip())
    }

    fn scaled_sum<X: Operand>(
        &self,
        operation: &str,
        x: &X,
        axis: usize,
        factor: fn(usize) -> f32,
    ) -> Result<Like<X, Var>> {
        let input = self.take(operation, x)?;
        let shape = input.shape().to_vec();
        check_free_axis(operation, x, &shape, axis)?;
        let (kept, factor) = (with_axis(&shape, axis, 1), factor(shape[axis]));
        let sums = ops::sum_to(input.tensor.clone(), &kept)?;
        let y = unary(Unary::Scale(factor), &sums)?.reshape(&without_axis(&shape, axis))?;
        let backward =
            move |d: Tensor| ops::expand(&unary(Unary::Scale(factor), &d)?.reshape(&kept)?, &shape);
        Ok(x.form().wrap(self.record_unary(&input, y, backward)))
    }

    /// The largest value along `axis`. In a tie, the first takes the gradient.
    pub fn max<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.reduce_axis("max", x, axis, Reduction::Max)
    }

    /// The smallest value along `axis`. In a tie, the first takes the gradient.
    pub fn min<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.reduce_axis("min", x, axis, Reduction::Min)
    }

    /// `log(sum(exp(x)))` along `axis`, without overflow. A line of -inf gives -inf, and no gradient.
    pub fn logsumexp<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.reduce_axis("logsumexp", x, axis, Reduction::LogSumExp)
    }

    /// The `k` largest values along `axis`, largest first, and where they lie. In a tie, the first
    /// wins.
    ///
    /// # Errors
    /// Also if the axis is shorter than `k`, or holds NaN.
    #[expect(clippy::type_complexity, reason = "both results have the form of `x`")]
    pub fn topk<X: Operand>(
        &self,
        x: &X,
        axis: usize,
        k: usize,
    ) -> Result<(Like<X, Var>, Like<X, ArrayD<usize>>)> {
        let input = self.take("topk", x)?;
        check_free_axis("topk", x, input.shape(), axis)?;
        let places = ops::places_of_largest(&input.tensor, axis, k)?;
        Ok((x.form().wrap(self.gather(&input, axis, &places)?), x.form().wrap(places)))
    }

    fn reduce_axis<X: Operand>(
        &self,
        operation: &str,
        x: &X,
        axis: usize,
        reduction: Reduction,
    ) -> Result<Like<X, Var>> {
        let input = self.take(operation, x)?;
        let shape = input.shape().to_vec();
        check_free_axis(operation, x, &shape, axis)?;
        let outer = fold(&shape, axis).0;
        let (rows, inner) = fold(&shape, axis + 1);
        let groups = Groups::by_sizes(&filled_with(&[outer], shape[axis])?)?;
        let Recorded { output, record } =
            groups.reduce_train(&input.tensor.reshape(&[rows, inner])?, reduction)?;
        let y = output.reshape(&without_axis(&shape, axis))?;
        let backward =
            move |d: Tensor| record.backward(&d.reshape(&[outer, inner])?)?.reshape(&shape);
        Ok(x.form().wrap(self.record_unary(&input, y, backward)))
    }

    /// Probabilities along `axis`.
    pub fn softmax<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("softmax", x)?;
        check_free_axis("softmax", x, input.shape(), axis)?;
        let y = along(&input.tensor, axis, ops::softmax)?;
        Ok(x.form().wrap(self.record_unary(&input, y.clone(), move |d| {
            ops::softmax_backward(d, &y, |terms| sums_along(terms, axis))
        })))
    }

    /// Log-probabilities along `axis`.
    pub fn log_softmax<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("log_softmax", x)?;
        check_free_axis("log_softmax", x, input.shape(), axis)?;
        let y = along(&input.tensor, axis, ops::log_softmax)?;
        Ok(x.form().wrap(self.record_unary(&input, y.clone(), move |d| {
            let expected =
                binary(Binary::Mul, unary(Unary::Exp, &y)?, &sums_along(d.clone(), axis)?)?;
            binary(Binary::Sub, d, &expected)
        })))
    }
}
