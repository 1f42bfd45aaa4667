//! The lengths of rows, and rows scaled by them.

use super::elementwise::add_scaled;
use super::sums::{dot, sum};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::indices::NO_ROW;
use crate::primitives::NormLimit;

/// Layer normalisation costs about as much as this many passes over memory.
const PASSES: usize = 2;

/// For each of `rows`, the factor that brings it within the limit. It is 1 for [`NO_ROW`].
pub fn shrink_factors(
    threads: Threads,
    out: &mut [f32],
    table: Mat,
    rows: &[usize],
    limit: NormLimit,
) {
    threads.for_costly_rows(MatMut::new(out, rows.len(), 1), table.cols(), |index, out| {
        let norm = if rows[index] == NO_ROW { 0.0 } else { norm(table.row(rows[index]), limit.p) };
        // The small term is PyTorch's.
        out[0] = if norm > limit.max_norm { limit.max_norm / (norm + 1e-7) } else { 1.0 };
    });
}

fn norm(row: &[f32], p: f32) -> f32 {
    let sizes = row.iter().map(|x| x.abs());
    match p {
        2.0 => dot(row, row).sqrt(),
        f32::INFINITY => sizes.fold(0.0, f32::max),
        _ => {
            let sum: f64 = sizes.map(|x| f64::from(x).powf(p.into())).sum();
            sum.powf(f64::from(p).recip()) as f32
        }
    }
}

/// Each row of `x`, moved to mean 0 and scaled to variance 1, times `weight`, plus `bias`.
pub fn layer_norm(
    threads: Threads,
    out: MatMut,
    x: Mat,
    weight: &[f32],
    bias: &[f32],
    epsilon: f32,
) {
    threads.for_costly_rows(out, PASSES * x.cols(), |row, out| {
        let scale = centre(out, x.row(row), epsilon);
        vectorized!(|simd| for_spans!(simd, out.len(), |span| {
            let standard = span.load(out) * scale;
            span.store(out, standard * span.load(weight) + span.load(bias))
        }));
    });
}

/// The gradient of [`layer_norm`]'s input, and each row's term of that of its weight.
pub fn layer_norm_backward(
    threads: Threads,
    gradients: [MatMut; 2],
    d: Mat,
    x: Mat,
    weight: &[f32],
    epsilon: f32,
) {
    let count = x.cols() as f32;
    threads.for_rows_of_each(gradients, PASSES * x.cols(), |row, [d_x, weight_terms]| {
        let (d, scale) = (d.row(row), centre(d_x, x.row(row), epsilon));
        vectorized!(|simd| for_spans!(simd, d.len(), |span| {
            span.store(weight_terms, span.load(d) * span.load(d_x) * scale)
        }));
        // The parts of the gradient that would only change the mean or the variance have no effect.
        let (to_mean, to_variance) = (dot(d, weight) / count, dot(weight_terms, weight) / count);
        vectorized!(|simd| for_spans!(simd, d.len(), |span| {
            let lost = span.load(d_x) * (scale * to_variance) + to_mean;
            span.store(d_x, (span.load(d) * span.load(weight) - lost) * scale)
        }));
    });
}

/// Fills `out` with `x` less its mean, and returns one over the standard deviation.
fn centre(out: &mut [f32], x: &[f32], epsilon: f32) -> f32 {
    let count = x.len() as f32;
    let mean = sum(x) / count;
    vectorized!(|simd| for_spans!(simd, x.len(), |span| span.store(out, span.load(x) - mean)));
    1.0 / (dot(out, out) / count + epsilon).sqrt()
}

/// Gram-Schmidt on the rows of `x`, which are `cols` long.
pub fn orthonormalize(x: &mut [f32], cols: usize) {
    for first in (0..x.len()).step_by(cols) {
        let (done, rest) = x.split_at_mut(first);
        let row = &mut rest[..cols];
        // The second sweep removes the rounding errors of the first.
        for earlier in done.chunks(cols).chain(done.chunks(cols)) {
            let overlap = dot(row, earlier);
            add_scaled(row, -overlap, earlier);
        }
        let length = norm(row, 2.0);
        for x in row {
            *x /= length;
        }
    }
}
