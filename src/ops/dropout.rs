//! Dropout masks, applied.

use crate::cpu::kernels::dropout as cpu;
use crate::cpu::threads::Threads;
use crate::indices::Indices;
use crate::mask::Mask;
use crate::{Result, Tensor};

/// `x` times the mask.
pub fn dropout(x: &Tensor, mask: Mask) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.shape())?;
    cpu::apply(Threads::all(), mask, y.values_mut()?, x.values()?);
    Ok(y)
}

/// As [`dropout`], where row `n` of `x` takes row `mask_rows[n]` of the mask.
pub fn dropout_by_row(x: &Tensor, mask: Mask, mask_rows: &Indices) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.shape())?;
    cpu::apply_by_row(Threads::all(), mask, mask_rows, y.matrix_mut(1)?, x.matrix(1)?);
    Ok(y)
}

/// 1 where the mask drops, and 0 elsewhere.
pub fn dropped_marks(shape: &[usize], mask: Mask) -> Result<Tensor> {
    let mut marks = Tensor::unfilled(shape)?;
    cpu::mark_dropped(Threads::all(), mask, marks.values_mut()?);
    Ok(marks)
}
