//! The choice of scales, and the rounding to levels.
//!
//! A scale is the smallest that keeps these limits. No step fuses a multiplication with an addition,
//! or sums in an order that depends on the vectors' width, so every CPU gets the same levels.
//!
//! | Limit | Reason |
//! | --- | --- |
//! | A level is within ±127 | It fits in a byte |
//! | Two weights in half a quad sum to within ±128 | Their products with bytes of up to 255 fit in 16 bits |
//! | The 16 levels of a short sum have a Euclidean length of at most 181 | Two such vectors have a dot product of at most 181², which fits in 16 bits |

use bytemuck::{cast, cast_slice, cast_slice_mut};
use fearless_simd::{f32x4, f32x16, prelude::*};

use super::column::{Column, GROUP, QUAD, SHIFT};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::simd::math::ROUNDER;
use crate::cpu::simd::{Span, Vector, lanes};

const LARGEST_LEVEL: f32 = 127.0;
/// Rounding moves each of 16 levels by up to a half, and so adds up to 2 to their length.
const LONGEST_BEFORE_ROUNDING: f32 = 179.0;
/// No scale is chosen for a smaller peak, since its inverse would overflow.
const SMALLEST_PEAK: f32 = 1e-30;

/// Rows whose scales are found before any is rounded, so that the CPU can overlap their long waits
/// for a square root and a division.
const TOGETHER: usize = 8;

/// Gives each row of `out` the quads of that row of `source`, with `shift` added, and then its scale.
pub fn quantise_left(mut out: MatMut, source: Mat, shift: u8) {
    vectorized!(|simd| for first in (0..source.rows()).step_by(TOGETHER) {
        let rows = first..source.rows().min(first + TOGETHER);
        let mut factors = [0.0; TOGETHER];
        for (row, factor) in rows.clone().zip(&mut factors) {
            *factor = factor_for_peak(peak(simd, source.row(row)));
        }
        for (row, factor) in rows.clone().zip(&mut factors) {
            *factor = factor_for_short_sums(simd, source.row(row), *factor);
        }
        for (row, factor) in rows.zip(factors) {
            let (scale, quads) = out.row(row).split_last_mut().expect("a row ends with its scale");
            *scale = 1.0 / factor;
            round(simd, quads, source.row(row), factor, shift);
        }
    });
}

/// Makes each row of `out` the [`Column`] for that row of `source`.
pub fn quantise_weights(mut out: MatMut, source: Mat) {
    let column = Column::of_depth(source.cols());
    let mut pair_sums = vec![0.0; source.cols() / 2];
    let mut quads = vec![0.0; column.left_quads()];
    vectorized!(|simd| for row in 0..source.rows() {
        let values = source.row(row);
        for (sum, [first, second]) in pair_sums.iter_mut().zip(values.as_chunks().0) {
            *sum = first + second;
        }
        // Rounding adds up to 1 to a pair's sum, so that too must be within 127 before.
        let peak = peak(simd, &[peak(simd, values), peak(simd, &pair_sums)]);
        let factor = factor_for_short_sums(simd, values, factor_for_peak(peak));
        round(simd, &mut quads, values, factor, 0);

        let (head, own_quads) = out.row(row).split_at_mut(column.first_quad());
        own_quads.copy_from_slice(&quads[..column.quads]);
        head[Column::SCALE] = 1.0 / factor;
        write_corrections(head, column, cast_slice(own_quads));
    });
}

/// The largest size, or NaN if there is one.
#[inline(always)]
fn peak<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // As whole numbers, the bits of sizes have the same order, and NaN comes last.
    let mut largest = Vector::<S>::splat(simd, 0.0).to_bits();
    for_spans!(simd, values.len(), |span| largest = largest.max(span.load(values).abs().to_bits()));
    f32::from_bits(largest.reduce_max())
}

/// A *factor* is the inverse of a scale. One of NaN makes every result of its row NaN.
#[inline(always)]
fn factor_for_peak(peak: f32) -> f32 {
    if peak.is_finite() { LARGEST_LEVEL / peak.max(SMALLEST_PEAK) } else { f32::NAN }
}

/// `factor`, lowered if the levels that one short sum takes would be too long a vector.
#[inline(always)]
fn factor_for_short_sums<S: Simd>(simd: S, values: &[f32], factor: f32) -> f32 {
    let mut largest = f32x4::splat(simd, 0.0);
    for group in values.chunks(GROUP * QUAD) {
        let [low, high] = levels_of(simd, group, factor);
        let (low, high) = (low * low + high * high).split();
        let (low, high) = (low + high).split();
        // One sum for each place in a quad, and then one for each half.
        let places = low + high;
        largest = largest.max(places.unzip_low(places) + places.unzip_high(places));
    }
    let longest = largest[0].max(largest[1]).sqrt();
    factor * (LONGEST_BEFORE_ROUNDING / longest.max(LONGEST_BEFORE_ROUNDING))
}

/// Writes whole groups of levels to `quads`, with `shift` added.
#[inline(always)]
fn round<S: Simd>(simd: S, quads: &mut [f32], values: &[f32], factor: f32, shift: u8) {
    let rounder = ROUNDER + f32::from(shift);
    for (out, group) in quads.chunks_exact_mut(GROUP).zip(values.chunks(GROUP * QUAD)) {
        let [low, high] = levels_of(simd, group, factor);
        let (low, high) = (low + rounder).to_bits().narrow((high + rounder).to_bits()).split();
        cast_slice_mut(out).copy_from_slice(low.narrow(high).as_slice());
    }
}

/// A group's levels before rounding. Zeros fill a last group that is short.
#[inline(always)]
fn levels_of<S: Simd>(simd: S, group: &[f32], factor: f32) -> [f32x16<S>; 2] {
    let mut padded = [0.0; GROUP * QUAD];
    let group = if group.len() == padded.len() {
        group
    } else {
        for_spans!(simd, group.len(), |span| {
            Span { len: lanes::<S>(), ..span }.store(&mut padded, span.load(group))
        });
        &padded
    };
    let (low, high) = group.split_at(16);
    [f32x16::from_slice(simd, low) * factor, f32x16::from_slice(simd, high) * factor]
}

/// Each correction is what [`SHIFT`] adds to its sum, negated. It may wrap around, as the sum does.
#[inline(always)]
fn write_corrections(head: &mut [f32], column: Column, quads: &[[i8; QUAD]]) {
    let mut total = 0i32;
    for (out, group) in head[column.group_corrections()].iter_mut().zip(quads.chunks(GROUP)) {
        let mut halves = [0, 0];
        for quad in group {
            let [a, b, c, d] = quad.map(i32::from);
            halves = [halves[0] + a + b, halves[1] + c + d];
        }
        let corrections = halves.map(|sum| -i32::from(SHIFT) * sum);
        *out = cast(corrections.map(|correction| correction as i16));
        total = total.wrapping_add(corrections[0] + corrections[1]);
    }
    head[Column::CORRECTION] = cast(total);
}
