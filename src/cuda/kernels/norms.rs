//! The lengths of rows, and rows scaled by them.

use crate::Result;
use crate::cuda::launch::Work;
use crate::cuda::{Array, Matrix};
use crate::indices::Indices;
use crate::primitives::NormLimit;

/// For each of `rows`, the factor that brings it within the limit.
pub fn shrink_factors(out: &Array, table: &Matrix, rows: &Indices, limit: NormLimit) -> Result<()> {
    let (rows, work) = (Array::of_indices(out.gpu(), rows)?, Work::Warps(out.len()));
    out.gpu().launch("shrink_factors", work, &[out, table, &rows, &limit.max_norm, &limit.p])
}

/// Each row of `x`, moved to mean 0 and scaled to variance 1, times `weight`, plus `bias`.
pub fn layer_norm(
    out: &Matrix,
    x: &Matrix,
    weight: &Array,
    bias: &Array,
    epsilon: f32,
) -> Result<()> {
    out.gpu().launch("layer_norm", Work::Blocks(x.rows), &[out, x, weight, bias, &epsilon])
}

/// The gradient of [`layer_norm`]'s input, and each row's term of that of its weight.
pub fn layer_norm_backward(
    [d_x, weight_terms]: [&Matrix; 2],
    d: &Matrix,
    x: &Matrix,
    weight: &Array,
    epsilon: f32,
) -> Result<()> {
    let work = Work::Blocks(x.rows);
    x.gpu().launch("layer_norm_backward", work, &[d_x, weight_terms, d, x, weight, &epsilon])
}
