//! Softmax over each row.

use fearless_simd::prelude::*;

use super::sums::sum;
use crate::cpu::memory::{Mat, MatMut, prefetch};
use crate::cpu::simd::{Span, Vector, lanes, math};
use crate::cpu::threads::Threads;

/// What [`exponentiate`] divided out of a row.
#[derive(Clone, Copy)]
pub struct Normaliser {
    pub max: f32,
    /// The sum of `e^(x - max)`.
    pub sum: f32,
}

impl Normaliser {
    /// The log-probability of the entry that was `x`.
    pub fn log_probability(self, x: f32) -> f32 {
        (x - self.max) - self.sum.ln()
    }
}

/// Replaces each `x` by `e^(x - max)`.
pub fn exponentiate(row: &mut [f32]) -> Normaliser {
    vectorized!(|simd| {
        let (max, mut sum) = (largest(simd, row), zeros(simd));
        for_spans!(simd, row.len(), |span| {
            let e = below_max(span, row, max);
            sum += e;
            span.store(row, e)
        });
        Normaliser { max, sum: sum.reduce_sum() }
    })
}

/// What [`exponentiate`] would return.
pub fn normaliser(row: &[f32]) -> Normaliser {
    vectorized!(|simd| {
        let (max, mut sum) = (largest(simd, row), zeros(simd));
        for_spans!(simd, row.len(), |span| sum += below_max(span, row, max));
        Normaliser { max, sum: sum.reduce_sum() }
    })
}

#[inline(always)]
pub(super) fn zeros<S: Simd>(simd: S) -> Vector<S> {
    Vector::<S>::splat(simd, 0.0)
}

#[inline(always)]
fn largest<S: Simd>(simd: S, row: &[f32]) -> f32 {
    // Four are used in rotation, so that each comparison need not wait for the last.
    let mut best = [Vector::<S>::splat(simd, f32::NEG_INFINITY); 4];
    let mut fours = row.chunks_exact(4 * lanes::<S>());
    for four in &mut fours {
        for (best, one) in best.iter_mut().zip(four.chunks_exact(lanes::<S>())) {
            *best = best.max(Vector::<S>::from_slice(simd, one));
        }
    }
    let (mut best, rest) = (best[0].max(best[1]).max(best[2].max(best[3])), fours.remainder());
    for_spans!(simd, rest.len(), |span| best = best.max(span.load_or(rest, f32::NEG_INFINITY)));
    best.reduce_max()
}

/// Subtracts the largest of `row` from all of it, and returns that. A row of -inf stays as it is.
#[inline(always)]
pub(super) fn subtract_largest<S: Simd>(simd: S, row: &mut [f32]) -> f32 {
    let max = largest(simd, row);
    if max == f32::NEG_INFINITY {
        return 0.0;
    }
    for_spans!(simd, row.len(), |span| span.store(row, span.load(row) - max));
    max
}

/// Replaces scores by their softmax, or by zeros if they are all -inf.
pub(super) fn probabilities_or_zeros(row: &mut [f32]) {
    if row.iter().all(|&score| score == f32::NEG_INFINITY) {
        return row.fill(0.0);
    }
    exponentiate(row);
    normalise(row);
}

/// Scales `row` to a sum of 1, unless it is all zeros.
pub(super) fn normalise(row: &mut [f32]) {
    let total = sum(row);
    if total != 0.0 {
        rescale(row, 1.0 / total, 0.0);
    }
}

/// `e^(x - max)`, or zeros past the row's end. The arithmetic leaves time to fetch the next row.
#[inline(always)]
fn below_max<S: Simd>(span: Span<S>, row: &[f32], max: f32) -> Vector<S> {
    prefetch(row.as_ptr().wrapping_add(row.len() + span.start));
    math::exp_of_negative(span.simd, span.load_or(row, f32::NEG_INFINITY) - max)
}

/// Replaces each `x` by `factor * x + shift`.
pub fn rescale(row: &mut [f32], factor: f32, shift: f32) {
    vectorized!(|simd| for_spans!(simd, row.len(), |span| span
        .store(row, span.load(row).mul_add(factor, shift))));
}

/// The probabilities that each row of scores gives.
pub fn softmax(threads: Threads, out: MatMut, scores: Mat) {
    threads.for_rows(out, |row, out| {
        out.copy_from_slice(scores.row(row));
        let sum = exponentiate(out).sum;
        rescale(out, 1.0 / sum, 0.0);
    });
}

/// The logarithms of those probabilities.
pub fn log_softmax(threads: Threads, out: MatMut, scores: Mat) {
    threads.for_rows(out, |row, out| {
        let scores = scores.row(row);
        let Normaliser { max, sum } = normaliser(scores);
        let log_sum = sum.ln();
        vectorized!(|simd| for_spans!(simd, out.len(), |span| {
            span.store(out, span.load(scores) - max - log_sum)
        }));
    });
}
