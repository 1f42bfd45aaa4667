//! Operations along one axis.

use super::broadcast::{expand, sum_to};
use super::shapes::{check_free_axis, swap_axes};
use super::unary::activated;
use super::{Operand, Tape, Var};
use crate::kernels::elementwise::Activation;
use crate::kernels::parallel;
use crate::kernels::softmax::{exponentiate, rescale, softmax};
use crate::packed::{Form, Like};
use crate::shape::{fold, with_axis, without_axis};
use crate::{Groups, Recorded, Reduction, Result, Tensor};

/// The sums along `axis`, repeated to the shape of `x`.
pub(super) fn spread_sums(x: Tensor, axis: usize) -> Result<Tensor> {
    let shape = x.shape().to_vec();
    expand(&sum_to(x, &with_axis(&shape, axis, 1))?, &shape)
}

/// From the gradient of the probabilities `y` to that of their scores. `totals` replaces each term
/// by the sum of those that it competes with.
pub(super) fn softmax_backward(
    d: Tensor,
    y: &Tensor,
    totals: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let mean = totals(d.clone().zip(y, |d, y| d * y)?)?;
    d.zip(&mean, |d, mean| d - mean)?.zip(y, |d, y| d * y)
}

/// Applies `f` to each line along `axis`. It gets a copy to change, and the original.
fn map_lines(x: &Tensor, axis: usize, f: impl Fn(&mut [f32], &[f32]) + Sync) -> Result<Tensor> {
    let last = x.shape().len() - 1;
    let turned = swap_axes(x, axis, last)?;
    let lines = turned.features()?;
    let y = Tensor::build_matrix(turned.shape(), last, |out| {
        parallel::for_rows(out, |row, out| {
            out.copy_from_slice(lines.row(row));
            f(out, lines.row(row))
        })
    })?;
    swap_axes(&y, axis, last)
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
        let y = sum_to(input.tensor.clone(), &kept)?
            .map(|sum| sum * factor)?
            .reshape(&without_axis(&shape, axis))?;
        let backward = move |d: Tensor| expand(&d.map(|d| d * factor)?.reshape(&kept)?, &shape);
        Ok(x.form().wrap(self.record_unary(&input, y, backward)))
    }

    /// The largest value along `axis`. Of equals, the first takes the gradient.
    pub fn max<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("max", x)?;
        let shape = input.shape().to_vec();
        check_free_axis("max", x, &shape, axis)?;
        let outer = fold(&shape, axis).0;
        let (rows, inner) = fold(&shape, axis + 1);
        let groups = Groups::by_sizes(&vec![shape[axis]; outer])?;
        let Recorded { output, record } =
            groups.reduce_train(&input.tensor.reshape(&[rows, inner])?, Reduction::Max)?;
        let y = output.reshape(&without_axis(&shape, axis))?;
        let backward =
            move |d: Tensor| record.backward(&d.reshape(&[outer, inner])?)?.reshape(&shape);
        Ok(x.form().wrap(self.record_unary(&input, y, backward)))
    }

    /// Probabilities along `axis`.
    pub fn softmax<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("softmax", x)?;
        check_free_axis("softmax", x, input.shape(), axis)?;
        let y = map_lines(&input.tensor, axis, |line, _| softmax(line))?;
        Ok(x.form().wrap(self.record_unary(&input, y.clone(), move |d| {
            softmax_backward(d, &y, |terms| spread_sums(terms, axis))
        })))
    }

    /// Log-probabilities along `axis`.
    pub fn log_softmax<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("log_softmax", x)?;
        check_free_axis("log_softmax", x, input.shape(), axis)?;
        let y = map_lines(&input.tensor, axis, |line, original| {
            let normaliser = exponentiate(line);
            line.copy_from_slice(original);
            rescale(line, 1.0, -normaliser.max);
            rescale(line, 1.0, -normaliser.sum.ln());
        })?;
        Ok(x.form().wrap(self.record_unary(&input, y.clone(), move |d| {
            let shares = spread_sums(d.clone(), axis)?
                .zip(&activated(Activation::Exp, &y)?, |sum, p| sum * p)?;
            d.zip(&shares, |d, share| d - share)
        })))
    }
}
