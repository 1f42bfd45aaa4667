//! Dropout masks, applied.

use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::mask::Mask;

/// `out = mask * x`.
pub fn apply(threads: Threads, mask: Mask, out: &mut [f32], x: &[f32]) {
    threads.for_chunks([out], |range, [out]| apply_from(mask, range.start, out, &x[range]));
}

/// `out = mask * x`, where row `n` takes row `mask_rows[n]` of the mask.
pub fn apply_by_row(threads: Threads, mask: Mask, mask_rows: &[usize], out: MatMut, x: Mat) {
    threads.for_rows(out, |row, out| apply_from(mask, mask_rows[row] * x.cols(), out, x.row(row)));
}

/// Writes 1 where the mask drops, and 0 elsewhere.
pub fn mark_dropped(threads: Threads, mask: Mask, out: &mut [f32]) {
    threads.for_chunks([out], |range, [out]| {
        vectorized!(|simd| for (position, out) in range.zip(out) {
            *out = f32::from(mask.factor(position) == 0.0);
        })
    });
}

/// `x` starts at position `first` of the mask.
fn apply_from(mask: Mask, first: usize, out: &mut [f32], x: &[f32]) {
    vectorized!(|simd| for (index, (out, x)) in out.iter_mut().zip(x).enumerate() {
        *out = x * mask.factor(first.wrapping_add(index));
    });
}
