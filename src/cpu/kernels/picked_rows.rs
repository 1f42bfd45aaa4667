//! Sums and extremes of rows that are picked by number: bags, scatters and the gradients of lookups.
//!
//! Both keep a block of columns in registers while they go down the rows.

use fearless_simd::prelude::*;

use crate::cpu::memory::{LINE, Mat, prefetch};
use crate::cpu::simd::{Span, Vector, lanes_of};

/// Rows in one pass over the output: they stay in L1 from one block of columns to the next.
const TOGETHER: usize = 16;

/// Rows of `source`, each times its factor if there are any.
#[derive(Clone, Copy)]
pub struct Picked<'a> {
    pub source: Mat<'a>,
    pub rows: &'a [usize],
    pub factors: Option<&'a [f32]>,
}

impl<'a> Picked<'a> {
    #[inline(always)]
    fn term(&self, index: usize) -> (f32, &'a [f32]) {
        (self.factors.map_or(1.0, |all| all[index]), self.source.row(self.rows[index]))
    }
}

/// `out =` the sum of the given rows of `source` in order, each times its factor if there are any.
#[inline]
pub fn sum_rows(out: &mut [f32], source: Mat, rows: &[usize], factors: Option<&[f32]>) {
    match (rows, factors) {
        ([], _) => out.fill(0.0),
        (&[row], None | Some([1.0])) => out.copy_from_slice(source.row(row)),
        _ => sum_many(out, Picked { source, rows, factors }),
    }
}

fn sum_many(out: &mut [f32], picked: Picked) {
    vectorized!(|simd| match lanes_of(simd) {
        lanes if out.len() >= 8 * lanes => sum_in_blocks::<_, 8>(simd, lanes, out, picked),
        lanes => sum_in_blocks::<_, 1>(simd, lanes.min(out.len()), out, picked),
    })
}

/// A block is `VECTORS` spans of `len`. The last block overlaps the one before it. So that no row is
/// added twice there, it is summed first and stored last.
#[inline(always)]
fn sum_in_blocks<S: Simd, const VECTORS: usize>(
    simd: S,
    len: usize,
    out: &mut [f32],
    picked: Picked,
) {
    let (width, count) = (VECTORS * len, picked.rows.len());
    let span = |index: usize| Span { simd, start: index * len, len };
    for first in (0..count).step_by(TOGETHER) {
        let (last, mut tail) = (out.len() - width, [span(0).splat(0.0); VECTORS]);
        for start in std::iter::once(last).chain((0..last).step_by(width.max(1))) {
            let (block, mut sums) = (&mut out[start..][..width], [span(0).splat(0.0); VECTORS]);
            for (index, sum) in sums.iter_mut().enumerate().filter(|_| first > 0) {
                *sum = span(index).load(block);
            }
            for term in first..count.min(first + TOGETHER) {
                let (factor, row) = picked.term(term);
                // Rows lie anywhere, so the hardware cannot guess what comes next.
                for line in (0..width).step_by(LINE) {
                    prefetch(
                        row.as_ptr()
                            .wrapping_add(line + if start == last { 0 } else { start + width }),
                    );
                }
                let row = &row[start..][..width];
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = span(index).load(row).mul_add(factor, *sum);
                }
            }
            if start == last {
                tail = sums;
            } else {
                for (index, sum) in sums.into_iter().enumerate() {
                    span(index).store(block, sum);
                }
            }
        }
        for (index, sum) in tail.into_iter().enumerate() {
            span(index).store(&mut out[last..], sum);
        }
    }
}

/// Each column's largest or smallest value, or its first NaN. Of equals the first wins.
///
/// `winners` gets the place of the winning row, counted from `first_place`. It is stored as the bits of
/// a float, so that the same vector instructions can select it.
pub fn extreme_rows(
    largest: bool,
    best: &mut [f32],
    winners: &mut [f32],
    picked: Picked,
    first_place: u32,
) {
    let sign = if largest { 1.0 } else { -1.0 };
    best.fill(f32::NEG_INFINITY * sign);
    winners.fill(f32::from_bits(first_place));
    vectorized!(|simd| match lanes_of(simd) {
        lanes if best.len() >= 4 * lanes =>
            extremes_in_blocks::<_, 4>(simd, lanes, sign, best, winners, picked, first_place),
        lanes => extremes_in_blocks::<_, 1>(
            simd,
            lanes.min(best.len()),
            sign,
            best,
            winners,
            picked,
            first_place
        ),
    })
}

/// The best value so far in each of a vector of columns, times the sign, and where it came from.
#[derive(Clone, Copy)]
struct Leader<S: Simd> {
    value: Vector<S>,
    place: Vector<S>,
}

/// The last block overlaps the one before it. That does no harm, since a row that has won a column
/// does not beat itself.
#[inline(always)]
fn extremes_in_blocks<S: Simd, const VECTORS: usize>(
    simd: S,
    len: usize,
    sign: f32,
    best: &mut [f32],
    winners: &mut [f32],
    picked: Picked,
    first_place: u32,
) {
    let (width, count) = (VECTORS * len, picked.rows.len());
    let (span, last) = (|index: usize| Span { simd, start: index * len, len }, best.len() - width);
    for first in (0..count).step_by(TOGETHER) {
        for start in (0..last).step_by(width.max(1)).chain([last]) {
            let (best, winners) = (&mut best[start..][..width], &mut winners[start..][..width]);
            let zero = span(0).splat(0.0);
            let mut leaders = [Leader::<S> { value: zero, place: zero }; VECTORS];
            for (index, leader) in leaders.iter_mut().enumerate() {
                *leader = Leader {
                    value: span(index).load(best) * sign,
                    place: span(index).load(winners),
                };
            }
            for term in first..count.min(first + TOGETHER) {
                let (factor, row) = picked.term(term);
                let own_place = span(0).splat(f32::from_bits(first_place + term as u32));
                let row = &row[start..][..width];
                for (index, Leader { value, place }) in leaders.iter_mut().enumerate() {
                    let x = span(index).load(row) * (sign * factor);
                    let wins = !x.simd_le(*value) & value.simd_eq(*value);
                    (*value, *place) = (wins.select(x, *value), wins.select(own_place, *place));
                }
            }
            for (index, Leader { value, place }) in leaders.into_iter().enumerate() {
                span(index).store(best, value * sign);
                span(index).store(winners, place);
            }
        }
    }
}
