//! The lengths of rows.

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
