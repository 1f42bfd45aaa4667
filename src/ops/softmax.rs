//! Softmax over the last axis, or over segments of rows.

use super::elementwise::binary;
use super::rows::gather;
use super::segments::reduce;
use super::views::location_of;
use crate::cpu::kernels::softmax as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::{segments as cuda_segments, softmax as cuda};
use crate::device::HOST;
use crate::indices::{Indices, Segments};
use crate::primitives::{Binary, Reduction};
use crate::{Result, Tensor};

pub fn softmax(x: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), x.shape())?;
    match y.location() {
        HOST => cpu::softmax(Threads::all(), y.features_mut()?, x.features()?),
        Some(gpu) => cuda::softmax(&y.features_on(gpu)?, &x.features_on(gpu)?)?,
    }
    Ok(y)
}

pub fn log_softmax(x: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), x.shape())?;
    match y.location() {
        HOST => cpu::log_softmax(Threads::all(), y.features_mut()?, x.features()?),
        Some(gpu) => cuda::log_softmax(&y.features_on(gpu)?, &x.features_on(gpu)?)?,
    }
    Ok(y)
}

/// From the gradient of the probabilities `y` to that of their scores. `totals` sums the terms of
/// the scores that compete with each other, in a shape that broadcasts to theirs.
pub fn softmax_backward(
    d: Tensor,
    y: &Tensor,
    totals: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let mean = totals(binary(Binary::Mul, d.clone(), y)?)?;
    binary(Binary::Mul, binary(Binary::Sub, d, &mean)?, y)
}

/// Softmax over each segment's rows, column by column. Each row must be in one segment, which
/// `owners` names.
pub fn segment_softmax(x: &Tensor, segments: Segments, owners: &Indices) -> Result<Tensor> {
    if let Some(gpu) = x.location() {
        let y = Tensor::unfilled(Some(gpu), x.shape())?;
        cuda_segments::softmax(&y.matrix_on(gpu, 1)?, &x.matrix_on(gpu, 1)?, segments)?;
        return Ok(y);
    }
    let largest = spread(x, segments, owners, Reduction::Max)?;
    let powers = binary(Binary::ExpOfDifference, x.clone(), &largest)?;
    let sums = spread(&powers, segments, owners, Reduction::Sum)?;
    binary(Binary::Div, powers, &sums)
}

pub fn segment_softmax_backward(
    d: Tensor,
    y: &Tensor,
    segments: Segments,
    owners: &Indices,
) -> Result<Tensor> {
    let Some(gpu) = location_of([y, &d]) else {
        return softmax_backward(d, y, |terms| spread(&terms, segments, owners, Reduction::Sum));
    };
    let d_x = Tensor::unfilled(Some(gpu), y.shape())?;
    let (out, y, d) = (d_x.matrix_on(gpu, 1)?, y.matrix_on(gpu, 1)?, d.matrix_on(gpu, 1)?);
    cuda_segments::softmax_backward(&out, &y, &d, segments)?;
    Ok(d_x)
}

/// For each row, the reduction of its segment.
fn spread(
    x: &Tensor,
    segments: Segments,
    owners: &Indices,
    reduction: Reduction,
) -> Result<Tensor> {
    gather(&reduce(x, segments, reduction)?.output, owners, 0.0)
}
