//! Matrix transposition, in squares whose rows are vectors.

use fearless_simd::prelude::*;

use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::simd::{Span, lanes};

/// The floats in the widest vector.
const MOST_LANES: usize = 16;

pub fn transpose(mut target: MatMut, source: Mat) {
    assert_eq!((target.rows(), target.cols()), (source.cols(), source.rows()));
    vectorized!(|simd| for_spans!(simd, source.rows(), |down| {
        for_spans!(simd, source.cols(), |across| square(&mut target, source, down, across))
    }));
}

/// Moves the source's rows `down` and columns `across`.
#[inline(always)]
fn square<S: Simd>(target: &mut MatMut, source: Mat, down: Span<S>, across: Span<S>) {
    let side = lanes::<S>();
    let mut vectors = [down.splat(0.0); MOST_LANES];
    for (row, vector) in vectors[..down.len].iter_mut().enumerate() {
        *vector = across.load(source.row(down.start + row));
    }
    // Write a float's place as its row's bits followed by its column's. Interleaving the upper rows
    // with the lower ones rotates those bits by one, so log2(side) passes swap row and column.
    for _ in 0..side.ilog2() {
        let before = vectors;
        for row in 0..side / 2 {
            (vectors[2 * row], vectors[2 * row + 1]) =
                before[row].interleave(before[row + side / 2]);
        }
    }
    for (col, &vector) in vectors[..across.len].iter().enumerate() {
        down.store(target.row(across.start + col), vector);
    }
}
