//! Broadcasting along one axis, and the sum that undoes it.
//!
//! A row of each matrix holds that axis and all the axes after it.

use super::sums::{add_rows, exact_sum};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;

/// Fills each row of `out` with copies of that row of `source`.
pub fn repeat(threads: Threads, out: MatMut, source: Mat) {
    threads.for_rows(out, |row, out| match source.row(row) {
        [] => {}
        &[only] => out.fill(only),
        block => {
            for copy in out.chunks_mut(block.len()) {
                copy.copy_from_slice(block);
            }
        }
    });
}

/// Each row of `source` is `terms` blocks as long as a row of `out`, which gets their sum.
pub fn sum_blocks(threads: Threads, out: MatMut, source: Mat, terms: usize) {
    threads.for_rows(out, |row, out| match out {
        [only] => *only = exact_sum(source.row(row)) as f32,
        _ => {
            out.fill(0.0);
            add_rows(out, Mat::new(source.row(row), terms, out.len()));
        }
    });
}
