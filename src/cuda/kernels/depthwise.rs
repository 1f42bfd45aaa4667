//! A convolution in which each column has a filter of its own.

use crate::Result;
use crate::cuda::launch::Work;
use crate::cuda::{Array, Matrix};
use crate::indices::Indices;

pub fn convolve(out: &Matrix, x: &Matrix, taps: &Indices, filters: &Matrix) -> Result<()> {
    let (taps, work) = (Array::of_indices(out.gpu(), taps)?, Work::Threads(out.len()));
    out.gpu().launch("convolve_depthwise", work, &[out, x, &taps, filters])
}

pub fn filter_gradients(
    out: &Matrix,
    d: &Matrix,
    x: &Matrix,
    taps: &Indices,
    chunk: usize,
) -> Result<()> {
    let (taps, work) = (Array::of_indices(out.gpu(), taps)?, Work::Threads(out.len()));
    out.gpu().launch("depthwise_filter_gradients", work, &[out, d, x, &taps, &chunk])
}
