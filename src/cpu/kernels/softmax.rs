//! Softmax over each row.

use fearless_simd::prelude::*;

use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::simd::{Vector, math};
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
    vectorized!(|simd| exponentiate_with(simd, row))
}

#[inline(always)]
fn exponentiate_with<S: Simd>(simd: S, row: &mut [f32]) -> Normaliser {
    let mut max = Vector::<S>::splat(simd, f32::NEG_INFINITY);
    for_spans!(simd, row.len(), |span| max = max.max(span.load_or(row, f32::NEG_INFINITY)));
    let max = max.reduce_max();
    let mut sum = Vector::<S>::splat(simd, 0.0);
    for_spans!(simd, row.len(), |span| {
        let e = math::exp_of_negative(simd, span.load_or(row, f32::NEG_INFINITY) - max);
        sum += e;
        span.store(row, e)
    });
    Normaliser { max, sum: sum.reduce_sum() }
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
        out.copy_from_slice(scores.row(row));
        let normaliser = exponentiate(out);
        out.copy_from_slice(scores.row(row));
        rescale(out, 1.0, -normaliser.max);
        rescale(out, 1.0, -normaliser.sum.ln());
    });
}
