//! Rows that are chosen by number: gathered, added to or scaled.

use crate::Result;
use crate::cuda::launch::Work;
use crate::cuda::{Array, Matrix};
use crate::indices::Indices;

/// `out[n] = factors[n] * source[rows[n]]`, or `fill` where there is no row.
pub fn gather(
    out: &Matrix,
    source: &Matrix,
    rows: &Indices,
    factors: Option<&Array>,
    fill: f32,
) -> Result<()> {
    let rows = Array::of_indices(out.gpu(), rows)?;
    out.gpu().launch("gather", Work::Threads(out.len()), &[out, source, &rows, &factors, &fill])
}

/// `table[rows[n]] += values[n]`. No row may be named twice.
pub fn add_to(table: &Matrix, rows: &Indices, values: &Matrix) -> Result<()> {
    let rows = Array::of_indices(table.gpu(), rows)?;
    table.gpu().launch("add_to_rows", Work::Threads(values.len()), &[table, &rows, values])
}

/// `table[rows[n]] *= factors[n]`. No row may be named twice.
pub fn scale(table: &Matrix, rows: &Indices, factors: &Array) -> Result<()> {
    let rows = Array::of_indices(table.gpu(), rows)?;
    let work = Work::Threads(rows.len() * table.cols);
    table.gpu().launch("scale_rows", work, &[table, &rows, factors])
}
