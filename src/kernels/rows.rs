//! Sums of rows that are picked by number: bags, scatters and the gradients of lookups.

use fearless_simd::prelude::*;

use super::Mat;
use super::isa::{Span, Vector, lanes};

/// Rows that are added in one pass over the output. Their cache misses overlap.
const TOGETHER: usize = 8;

/// `out =` the sum of the given rows of `source` in order, each times its factor if there are any.
pub fn sum_rows(out: &mut [f32], source: Mat, rows: &[usize], factors: Option<&[f32]>) {
    match (rows, factors) {
        ([], _) => out.fill(0.0),
        (&[row], None | Some([1.0])) => out.copy_from_slice(source.row(row)),
        _ => vectorized!(|simd| sum_rows_with(simd, out, source, rows, factors)),
    }
}

#[inline(always)]
fn sum_rows_with<S: Simd>(
    simd: S,
    out: &mut [f32],
    source: Mat,
    rows: &[usize],
    factors: Option<&[f32]>,
) {
    // A short last span is replaced by a whole one that overlaps the span before it.
    let (len, lanes) = (out.len(), lanes::<S>().min(out.len()));
    let last = Span { simd, start: len - lanes, len: lanes };
    for (pass, rows) in rows.chunks(TOGETHER).enumerate() {
        let mut terms: [(f32, &[f32]); TOGETHER] = [(0.0, &[]); TOGETHER];
        for (index, (term, &row)) in terms.iter_mut().zip(rows).enumerate() {
            *term = (factors.map_or(1.0, |all| all[pass * TOGETHER + index]), source.row(row));
        }
        let terms = &terms[..rows.len()];
        let tail = add_terms(last, (pass > 0).then_some(out), terms);
        for index in 0..len.saturating_sub(1) / self::lanes::<S>() {
            let span = Span { simd, start: index * self::lanes::<S>(), len: self::lanes::<S>() };
            let sum = add_terms(span, (pass > 0).then_some(out), terms);
            span.store(out, sum);
        }
        last.store(out, tail);
    }
}

#[inline(always)]
fn add_terms<S: Simd>(span: Span<S>, start: Option<&[f32]>, terms: &[(f32, &[f32])]) -> Vector<S> {
    let mut sum = match start {
        Some(start) => span.load(start),
        None => span.splat(0.0),
    };
    for &(factor, row) in terms {
        sum = span.load(row).mul_add(factor, sum);
    }
    sum
}
