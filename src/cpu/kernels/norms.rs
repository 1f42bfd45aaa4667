//! The lengths of rows, and rows scaled by them.

use super::elementwise::add_scaled;
use super::softmax::rescale;
use super::sums::{dot, sum};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::indices::NO_ROW;
use crate::primitives::NormLimit;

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
    let count = x.cols() as f32;
    threads.for_rows(out, |row, out| {
        out.copy_from_slice(x.row(row));
        rescale(out, 1.0, -sum(x.row(row)) / count);
        let scale = 1.0 / (dot(out, out) / count + epsilon).sqrt();
        vectorized!(|simd| for_spans!(simd, out.len(), |span| {
            let standard = span.load(out) * scale;
            span.store(out, standard * span.load(weight) + span.load(bias))
        }));
    });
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
