//! Dropout masks, applied.

use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Matrix};
use crate::indices::Indices;
use crate::mask::Mask;

impl Argument for Mask {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.seed, &self.threshold, &self.scale]);
    }
}

/// `out = mask * x`.
pub fn apply(mask: Mask, out: &Array, x: &Array) -> Result<()> {
    out.gpu().launch("dropout", Work::Threads(out.len()), &[out, x, &mask])
}

/// `out = mask * x`, where row `n` takes row `mask_rows[n]` of the mask.
pub fn apply_by_row(mask: Mask, mask_rows: &Indices, out: &Matrix, x: &Matrix) -> Result<()> {
    let mask_rows = Array::of_indices(out.gpu(), mask_rows)?;
    out.gpu().launch("dropout_by_row", Work::Threads(out.len()), &[out, x, &mask, &mask_rows])
}

/// Writes 1 where the mask drops, and 0 elsewhere.
pub fn mark_dropped(mask: Mask, out: &Array) -> Result<()> {
    out.gpu().launch("mark_dropped", Work::Threads(out.len()), &[out, &mask])
}
