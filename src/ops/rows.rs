//! Rows that are chosen by number. A row is one position of a tensor's first axis.

use crate::cpu::kernels::rows as cpu;
use crate::cpu::threads::Threads;
use crate::indices::Indices;
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// The given rows of `x`, with `fill` for [`NO_ROW`](crate::indices::NO_ROW).
pub fn gather(x: &Tensor, rows: &Indices, fill: f32) -> Result<Tensor> {
    let mut y = Tensor::unfilled(&with_axis(x.shape(), 0, rows.len()))?;
    cpu::gather(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, rows, fill);
    Ok(y)
}

/// As [`gather`] with a fill of zero, and each row of the result times its factor.
pub fn gather_scaled(x: &Tensor, rows: &Indices, factors: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(&with_axis(x.shape(), 0, rows.len()))?;
    cpu::gather_scaled(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, rows, factors.values()?);
    Ok(y)
}

/// Adds row `n` of `values` to row `rows[n]` of `table`.
pub fn add_to_rows(table: &mut Tensor, rows: &Indices, values: &Tensor) -> Result<()> {
    cpu::add_to(table.matrix_mut(1)?, rows, values.matrix(1)?);
    Ok(())
}

/// Multiplies row `rows[n]` of `table` by `factors[n]`.
pub fn scale_rows(table: &mut Tensor, rows: &Indices, factors: &Tensor) -> Result<()> {
    cpu::scale(table.matrix_mut(1)?, rows, factors.values()?);
    Ok(())
}
