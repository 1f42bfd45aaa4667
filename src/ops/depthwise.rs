//! A convolution in which each of C columns has a filter of its own.
//!
//! `taps` has, for each row of the result, the row of `x` that each of its K taps reads, or
//! [`NO_ROW`](crate::indices::NO_ROW). The filters are `[K, C]`.

use super::broadcast::sum_to;
use super::views::location_of;
use crate::cpu::kernels::depthwise as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::depthwise as cuda;
use crate::device::HOST;
use crate::indices::Indices;
use crate::{Result, Tensor};

/// The rows whose terms of the filters' gradient one thread sums.
const CHUNK_ROWS: usize = 128;

pub fn convolve_depthwise(x: &Tensor, taps: &Indices, filters: &Tensor) -> Result<Tensor> {
    let shape = [taps.len() / filters.shape()[0], filters.shape()[1]];
    let mut y = Tensor::unfilled(location_of([filters, x]), &shape)?;
    match y.location() {
        HOST => {
            cpu::convolve(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, taps, filters.matrix(1)?)
        }
        Some(gpu) => cuda::convolve(
            &y.matrix_on(gpu, 1)?,
            &x.matrix_on(gpu, 1)?,
            taps,
            &filters.matrix_on(gpu, 1)?,
        )?,
    }
    Ok(y)
}

/// The gradient of filters with `count` taps, from that of the result, `d`.
pub fn depthwise_filter_gradient(
    d: &Tensor,
    x: &Tensor,
    taps: &Indices,
    count: usize,
) -> Result<Tensor> {
    let (chunks, cols) = (d.shape()[0].div_ceil(CHUNK_ROWS), d.shape()[1]);
    let mut sums = Tensor::unfilled(location_of([x, d]), &[chunks, count, cols])?;
    match sums.location() {
        HOST => {
            let (out, d, x) = (sums.matrix_mut(1)?, d.matrix(1)?, x.matrix(1)?);
            cpu::filter_gradients(Threads::all(), out, d, x, taps, CHUNK_ROWS);
        }
        Some(gpu) => {
            let (out, d, x) = (sums.matrix_on(gpu, 1)?, d.matrix_on(gpu, 1)?, x.matrix_on(gpu, 1)?);
            cuda::filter_gradients(&out, &d, &x, taps, CHUNK_ROWS)?;
        }
    }
    sum_to(sums, &[count, cols])
}
