//! Rows that are chosen by number. A row is one position of a tensor's first axis.

use super::views::location_of;
use crate::cpu::kernels::rows as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::rows as cuda;
use crate::device::HOST;
use crate::indices::Indices;
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// The given rows of `x`, with `fill` for [`NO_ROW`](crate::indices::NO_ROW).
pub fn gather(x: &Tensor, rows: &Indices, fill: f32) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), &with_axis(x.shape(), 0, rows.len()))?;
    match y.location() {
        HOST => cpu::gather(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, rows, fill),
        Some(gpu) => cuda::gather(&y.matrix_on(gpu, 1)?, &x.matrix_on(gpu, 1)?, rows, None, fill)?,
    }
    Ok(y)
}

/// As [`gather`] with a fill of zero, and each row of the result times its factor.
pub fn gather_scaled(x: &Tensor, rows: &Indices, factors: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), &with_axis(x.shape(), 0, rows.len()))?;
    match y.location() {
        HOST => {
            let factors = factors.values()?;
            cpu::gather_scaled(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, rows, factors);
        }
        Some(gpu) => {
            let factors = factors.array_on(gpu)?;
            cuda::gather(&y.matrix_on(gpu, 1)?, &x.matrix_on(gpu, 1)?, rows, Some(&factors), 0.0)?;
        }
    }
    Ok(y)
}

/// Adds row `n` of `values` to row `rows[n]` of `table`. No row may be named twice.
pub fn add_to_rows(table: &mut Tensor, rows: &Indices, values: &Tensor) -> Result<()> {
    match location_of([&*table, values]) {
        HOST => cpu::add_to(table.matrix_mut(1)?, rows, values.matrix(1)?),
        Some(gpu) => cuda::add_to(&table.matrix_mut_on(gpu, 1)?, rows, &values.matrix_on(gpu, 1)?)?,
    }
    Ok(())
}

/// Multiplies row `rows[n]` of `table` by `factors[n]`. No row may be named twice.
pub fn scale_rows(table: &mut Tensor, rows: &Indices, factors: &Tensor) -> Result<()> {
    match table.location() {
        HOST => cpu::scale(table.matrix_mut(1)?, rows, factors.values()?),
        Some(gpu) => cuda::scale(&table.matrix_mut_on(gpu, 1)?, rows, &factors.array_on(gpu)?)?,
    }
    Ok(())
}
