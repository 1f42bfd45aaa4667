//! Passes over slices. The unprefixed ones run on the calling thread.

use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::prelude::*;

use super::isa::Vector;
use super::matrix::Piece;
use super::{Mat, math, parallel};

/// A function that has a vector form.
#[derive(Clone, Copy)]
pub enum Activation {
    Tanh,
    Sigmoid,
    Exp,
}

/// `out = activation(x)`.
pub fn activate(activation: Activation, out: &mut [f32], x: &[f32]) {
    vectorized!(|simd| for_spans!(simd, out.len(), |span| {
        let x = span.load(x);
        let y = match activation {
            Activation::Tanh => math::tanh(simd, x),
            Activation::Sigmoid => math::sigmoid(simd, x),
            Activation::Exp => math::exp(simd, x),
        };
        span.store(out, y)
    }));
}

/// `out = f(out, x)`. `f` may also be called on zeros, for results that are dropped.
#[inline]
pub fn combine(out: &mut [f32], x: &[f32], f: impl Fn(f32, f32) -> f32) {
    assert_eq!(out.len(), x.len());
    vectorized!(|simd| for_spans!(simd, out.len(), |span| {
        // A plain loop stays scalar if `f` borrows a value. The fence emits nothing, but keeps the
        // compiler from vectorising across spans, with gathers.
        compiler_fence(Ordering::SeqCst);
        let (mut lanes, x) = (span.load(out), span.load(x));
        for (lane, &x) in lanes.as_mut_slice().iter_mut().zip(x.as_slice()) {
            *lane = f(*lane, x);
        }
        span.store(out, lanes)
    }));
}

/// `out = f(out, x)`, on all threads.
pub fn par_combine(out: &mut [f32], x: &[f32], f: impl Fn(f32, f32) -> f32 + Sync) {
    parallel::for_chunks([out], |range, [out]| combine(out, &x[range], &f));
}

/// `out = f(out, x)` where `tags` has the bits of `tag`.
#[inline]
pub fn combine_where(
    out: &mut [f32],
    x: &[f32],
    tags: &[f32],
    tag: f32,
    f: impl Fn(f32, f32) -> f32,
) {
    vectorized!(|simd| for ((out, &x), own) in out.iter_mut().zip(x).zip(tags) {
        *out = if own.to_bits() == tag.to_bits() { f(*out, x) } else { *out };
    });
}

/// `out += factor * x`.
pub fn add_scaled(out: &mut [f32], factor: f32, x: &[f32]) {
    combine(out, x, |out, x| out + factor * x);
}

/// `sums +=` each row of `matrix` in turn.
pub fn add_rows(sums: &mut [f32], matrix: Mat) {
    /// Rows that are added in one pass over the sums. Their cache misses overlap.
    const TOGETHER: usize = 16;
    assert_eq!(sums.len(), matrix.cols());
    vectorized!(|simd| for first in (0..matrix.rows()).step_by(TOGETHER) {
        let rows = matrix.row_block(first..matrix.rows().min(first + TOGETHER));
        for_spans!(simd, sums.len(), |span| {
            let mut sum = span.load(sums);
            for row in 0..rows.rows() {
                // SAFETY: the rows are as long as the sums.
                sum += unsafe { Piece::of(rows.row(row)).load(span) };
            }
            span.store(sums, sum)
        });
    });
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    vectorized!(|simd| total(simd, a, Some(b)))
}

pub fn sum(values: &[f32]) -> f32 {
    vectorized!(|simd| total(simd, values, None))
}

#[inline(always)]
fn total<S: Simd>(simd: S, values: &[f32], factors: Option<&[f32]>) -> f32 {
    // Four sums take turns, so that each addition need not wait for the last.
    let mut sums = [Vector::<S>::splat(simd, 0.0); 4];
    for_spans!(simd, values.len(), |span| {
        let next = match factors {
            Some(factors) => span.load(values).mul_add(span.load(factors), sums[0]),
            None => span.load(values) + sums[0],
        };
        sums = [sums[1], sums[2], sums[3], next]
    });
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum()
}

/// The sum of squares, on all threads. A chunk whose squares overflow an f32 is summed again in f64.
pub fn par_sum_of_squares(values: &[f32]) -> f64 {
    let sums: Vec<_> = values.chunks(parallel::CHUNK).map(|_| std::sync::OnceLock::new()).collect();
    parallel::for_each(parallel::threads(), sums.len(), |index| {
        let chunk =
            &values[index * parallel::CHUNK..values.len().min((index + 1) * parallel::CHUNK)];
        sums[index].get_or_init(|| match dot(chunk, chunk) {
            f32::INFINITY => chunk.iter().map(|&x| f64::from(x).powi(2)).sum(),
            sum => f64::from(sum),
        });
    });
    sums.iter().filter_map(|sum| sum.get()).sum()
}
