//! A convolution in which each column has a filter of its own.
//!
//! `taps` has, for each row of the result, the row of `x` that each of its K taps reads, or [`NO_ROW`].

use fearless_simd::prelude::*;

use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::indices::NO_ROW;

/// `out[n]` is the sum over the taps `k` of `x[taps[n][k]] * filters[k]`.
pub fn convolve(threads: Threads, out: MatMut, x: Mat, taps: &[usize], filters: Mat) {
    let count = filters.rows();
    threads.for_costly_rows(out, count * x.cols(), |row, out| {
        out.fill(0.0);
        vectorized!(|simd| for (tap, &source) in taps[row * count..][..count].iter().enumerate() {
            if source != NO_ROW {
                add_product(simd, out, x.row(source), filters.row(tap));
            }
        });
    });
}

/// Each row of `out` gets the filters' gradient from `chunk` rows of `d`, the result's gradient.
pub fn filter_gradients(
    threads: Threads,
    out: MatMut,
    d: Mat,
    x: Mat,
    taps: &[usize],
    chunk: usize,
) {
    let (count, cost) = (out.cols() / d.cols(), chunk * out.cols());
    threads.for_costly_rows(out, cost, |part, out| {
        out.fill(0.0);
        vectorized!(|simd| for row in part * chunk..d.rows().min((part + 1) * chunk) {
            for (sums, &source) in out.chunks_mut(d.cols()).zip(&taps[row * count..]) {
                if source != NO_ROW {
                    add_product(simd, sums, x.row(source), d.row(row));
                }
            }
        });
    });
}

#[inline(always)]
fn add_product<S: Simd>(simd: S, sums: &mut [f32], a: &[f32], b: &[f32]) {
    for_spans!(simd, sums.len(), |span| {
        span.store(sums, span.load(a).mul_add(span.load(b), span.load(sums)))
    });
}
