//! Sums over slices.

use fearless_simd::prelude::*;

use crate::cpu::memory::Mat;
use crate::cpu::simd::Vector;
use crate::cpu::threads::{CHUNK, Threads};

/// Adds all the rows of `matrix` to `sums`, in order.
pub fn add_rows(sums: &mut [f32], matrix: Mat) {
    /// Rows that are added in one pass over the sums. Their cache misses overlap.
    const TOGETHER: usize = 16;
    assert_eq!(sums.len(), matrix.cols());
    vectorized!(|simd| for first in (0..matrix.rows()).step_by(TOGETHER) {
        let rows = first..matrix.rows().min(first + TOGETHER);
        for_spans!(simd, sums.len(), |span| {
            let mut sum = span.load(sums);
            for row in rows.clone() {
                // SAFETY: the row is in the matrix, and is as long as the sums.
                #[expect(unsafe_code)]
                let term = unsafe { matrix.load(row, span) };
                sum += term;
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

/// The sum in f64.
pub fn exact_sum(values: &[f32]) -> f64 {
    values.iter().fold(0.0, |sum, &x| sum + f64::from(x))
}

#[inline(always)]
fn total<S: Simd>(simd: S, values: &[f32], factors: Option<&[f32]>) -> f32 {
    // Four sums are used in rotation, so that each addition need not wait for the last.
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

/// A chunk whose squares overflow an f32 is summed again in f64.
pub fn sum_of_squares(threads: Threads, values: &[f32]) -> f64 {
    let of_chunk = |chunk: &[f32]| match dot(chunk, chunk) {
        f32::INFINITY => chunk.iter().map(|&x| f64::from(x).powi(2)).sum(),
        sum => f64::from(sum),
    };
    threads.map(values.chunks(CHUNK), of_chunk).iter().sum()
}

pub fn all_finite(values: &[f32]) -> bool {
    // Without an early exit the loop is vectorised.
    values.iter().fold(true, |finite, x| finite & x.is_finite())
}
