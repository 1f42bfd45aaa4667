//! Dropout masks, applied.

use crate::cpu::kernels::dropout as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::dropout as cuda;
use crate::device::{HOST, Location};
use crate::indices::Indices;
use crate::mask::Mask;
use crate::{Result, Tensor};

/// `x` times the mask.
pub fn dropout(x: &Tensor, mask: Mask) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), x.shape())?;
    match y.location() {
        HOST => cpu::apply(Threads::all(), mask, y.values_mut()?, x.values()?),
        Some(gpu) => cuda::apply(mask, &y.array_on(gpu)?, &x.array_on(gpu)?)?,
    }
    Ok(y)
}

/// As [`dropout`], where row `n` of `x` takes row `mask_rows[n]` of the mask.
pub fn dropout_by_row(x: &Tensor, mask: Mask, mask_rows: &Indices) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), x.shape())?;
    match y.location() {
        HOST => cpu::apply_by_row(Threads::all(), mask, mask_rows, y.matrix_mut(1)?, x.matrix(1)?),
        Some(gpu) => {
            cuda::apply_by_row(mask, mask_rows, &y.matrix_on(gpu, 1)?, &x.matrix_on(gpu, 1)?)?
        }
    }
    Ok(y)
}

/// 1 where the mask drops, and 0 elsewhere.
pub fn dropped_marks(location: Location, shape: &[usize], mask: Mask) -> Result<Tensor> {
    let mut marks = Tensor::unfilled(location, shape)?;
    match marks.location() {
        HOST => cpu::mark_dropped(Threads::all(), mask, marks.values_mut()?),
        Some(gpu) => cuda::mark_dropped(mask, &marks.array_on(gpu)?)?,
    }
    Ok(marks)
}
