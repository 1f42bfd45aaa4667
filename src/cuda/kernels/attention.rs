//! Dot products of chosen rows, and their gradient.

use super::segments::SegmentTables;
use crate::Result;
use crate::cuda::launch::Work;
use crate::cuda::{Array, Matrix};
use crate::indices::{Indices, Segments};

/// `out[n] = a[a_rows[n]] · b[b_rows[n]]`.
pub fn row_dots(
    out: &Array,
    a: &Matrix,
    a_rows: &Indices,
    b: &Matrix,
    b_rows: &Indices,
) -> Result<()> {
    let gpu = out.gpu();
    let (a_rows, b_rows) = (Array::of_indices(gpu, a_rows)?, Array::of_indices(gpu, b_rows)?);
    gpu.launch("row_dots", Work::Warps(out.len()), &[out, a, &a_rows, b, &b_rows])
}

/// For each member `n` of segment `r` of `users`: `out[r] += weights[n] * vectors[vector_rows[n]]`.
pub fn add_weighted(
    out: &Matrix,
    users: Segments,
    weights: &Array,
    vectors: &Matrix,
    vector_rows: &Indices,
) -> Result<()> {
    let gpu = out.gpu();
    let (users, rows) = (SegmentTables::on(gpu, users)?, Array::of_indices(gpu, vector_rows)?);
    gpu.launch("add_weighted", Work::Threads(out.len()), &[out, &users, weights, vectors, &rows])
}
