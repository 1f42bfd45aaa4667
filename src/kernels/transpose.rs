//! Matrix transposition, four rows by four columns at a time.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::matrix::Rows;
use super::{Mat, MatMut};

/// Source rows handled together: one cache line of each target row.
const BAND: usize = 16;

pub fn transpose(mut target: MatMut, source: Mat) {
    let (rows, cols) = (source.rows(), source.cols());
    assert_eq!((target.rows(), target.cols()), (cols, rows));
    let (whole_rows, whole_cols) = (rows - rows % 4, cols - cols % 4);
    let (from, to) = (source.raw(), target.raw());
    vectorized!(|simd| for band in (0..whole_rows).step_by(BAND) {
        for col in (0..whole_cols).step_by(4) {
            for row in (band..whole_rows.min(band + BAND)).step_by(4) {
                // SAFETY: the square at (row, col) lies in the source, and its mirror image in the target.
                unsafe { square(simd, to.from(col, row), from.from(row, col)) }
            }
        }
    });
    for row in 0..rows {
        let first = if row < whole_rows { whole_cols } else { 0 };
        for col in first..cols {
            target.row(col)[row] = source.row(row)[col];
        }
    }
}

/// # Safety
/// Both must lead to four rows of four floats.
#[inline(always)]
unsafe fn square<S: Simd>(simd: S, to: Rows, from: Rows) {
    let mut rows = [f32x4::splat(simd, 0.0); 4];
    for (index, row) in rows.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the row.
        *row = f32x4::load_array(simd, unsafe { *from.at(index, 0).cast() });
    }
    let (even_low, even_high) = rows[0].interleave(rows[2]);
    let (odd_low, odd_high) = rows[1].interleave(rows[3]);
    let (a, b) = even_low.interleave(odd_low);
    let (c, d) = even_high.interleave(odd_high);
    for (index, column) in [a, b, c, d].into_iter().enumerate() {
        // SAFETY: the caller vouches for the row.
        unsafe { *to.at(index, 0).cast() = column.to_array() };
    }
}
