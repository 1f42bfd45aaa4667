//! Operations along one axis.

use super::arithmetic::activated;
use super::broadcast::{expand, sum_to};
use super::shapes::{check_free_axis, swap_axes};
use super::{Operand, Tape, Var};
use crate::kernels::elementwise::Activation;
use crate::kernels::parallel;
use crate::kernels::softmax::{exponentiate, rescale, softmax};
use crate::packed::{Form, Like};
use crate::tensor::{fold, with_axis};
use crate::{Error, Groups, Recorded, Reduction, Result, Tensor};

fn without_axis(shape: &[usize], axis: usize) -> Vec<usize> {
    [&shape[..axis], &shape[axis + 1..]].concat()
}

/// The sums along `axis`, repeated to the shape of `x`.
fn spread_sums(x: Tensor, axis: usize) -> Result<Tensor> {
    let shape = x.shape().to_vec();
    expand(&sum_to(x, &with_axis(&shape, axis, 1))?, &shape)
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
    pub fn sum<X: Operand>(&mut self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.scaled_sum("sum", x, axis, |_| 1.0)
    }

    /// The mean along `axis`, or 0 if that is empty.
    pub fn mean<X: Operand>(&mut self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        self.scaled_sum("mean", x, axis, |terms| (terms.max(1) as f32).recip())
    }

    fn scaled_sum<X: Operand>(
        &mut self,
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
    pub fn max<X: Operand>(&mut self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("max", x)?;
        let shape = input.shape().to_vec();
        check_free_axis("max", x, &shape, axis)?;
        let (outer, (rows, inner)) = (fold(&shape, axis).0, fold(&shape, axis + 1));
        let groups = Groups::by_sizes(&vec![shape[axis]; outer])?;
        let Recorded { output, record } =
            groups.reduce_train(&input.tensor.reshape(&[rows, inner])?, Reduction::Max)?;
        let y = output.reshape(&without_axis(&shape, axis))?;
        let backward =
            move |d: Tensor| record.backward(&d.reshape(&[outer, inner])?)?.reshape(&shape);
        Ok(x.form().wrap(self.record_unary(&input, y, backward)))
    }

    /// Probabilities along `axis`.
    pub fn softmax<X: Operand>(&mut self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("softmax", x)?;
        check_free_axis("softmax", x, input.shape(), axis)?;
        let y = map_lines(&input.tensor, axis, |line, _| softmax(line))?;
        Ok(x.form().wrap(self.record_unary(&input, y.clone(), move |d| {
            let mean = spread_sums(d.clone().zip(&y, |d, y| d * y)?, axis)?;
            d.zip(&mean, |d, mean| d - mean)?.zip(&y, |d, y| d * y)
        })))
    }

    /// Log-probabilities along `axis`.
    pub fn log_softmax<X: Operand>(&mut self, x: &X, axis: usize) -> Result<Like<X, Var>> {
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

    /// Each line along the last axis, moved to mean 0 and scaled to variance 1.
    pub(super) fn standardize(&mut self, x: &Var, epsilon: f32) -> Result<Var> {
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
