//! Products in bf16 with f32 sums.
//!
//! Two bf16 numbers that follow each other along the depth of a product lie in the 32 bits of one
//! float, the earlier in the low half. Panels and tiles then move such pairs as they move floats.

use crate::cpu::memory::{Mat, MatMut};
#[cfg(target_arch = "x86_64")]
use crate::cpu::{setup::setup, simd::Registers};

/// Rounds both to the nearest bf16, with ties to even.
#[inline(always)]
fn pair(earlier: f32, later: f32) -> f32 {
    let round = |x: f32| {
        let bits = x.to_bits();
        if x.is_nan() { 0x7fc0 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
    };
    f32::from_bits(round(earlier) | round(later) << 16)
}

/// Pairs the neighbours in each row. With `leading_zero`, a zero comes before each row's first number.
pub fn pair_columns(mut pairs: MatMut, mut source: Mat, leading_zero: bool) {
    if leading_zero {
        for row in 0..source.rows() {
            pairs.row(row)[0] = pair(0.0, source.row(row).first().copied().unwrap_or(0.0));
        }
        let (rows, cols) = (pairs.rows(), pairs.cols());
        pairs = pairs.block(0..rows, 1..cols);
        source = source.col_block(source.cols().min(1)..source.cols());
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(wide) = setup().bf16 {
        return wide.enable(
            #[inline(always)]
            || {
                for row in 0..source.rows() {
                    wide.pair_neighbours(pairs.row(row), source.row(row))
                }
            },
        );
    }
    vectorized!(|simd| for row in 0..source.rows() {
        let (out, (whole, rest)) = (pairs.row(row), source.row(row).as_chunks());
        for (out, &[earlier, later]) in out.iter_mut().zip(whole) {
            *out = pair(earlier, later);
        }
        if let [last] = *rest {
            out[whole.len()] = pair(last, 0.0);
        }
    });
}

/// Pairs each even row with the one below it, or with zeros.
pub fn pair_rows(mut pairs: MatMut, source: Mat) {
    let whole = source.rows() / 2;
    if whole < pairs.rows() {
        for (out, &last) in pairs.row(whole).iter_mut().zip(source.row(2 * whole)) {
            *out = pair(last, 0.0);
        }
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(wide) = setup().bf16 {
        return wide.enable(
            #[inline(always)]
            || {
                for row in 0..whole {
                    wide.pair_across(pairs.row(row), source.row(2 * row), source.row(2 * row + 1))
                }
            },
        );
    }
    vectorized!(|simd| for row in 0..whole {
        let both = source.row(2 * row).iter().zip(source.row(2 * row + 1));
        for (out, (&earlier, &later)) in pairs.row(row).iter_mut().zip(both) {
            *out = pair(earlier, later);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bits(matrix: &[f32]) -> Vec<u32> {
        matrix.iter().map(|x| x.to_bits()).collect()
    }

    #[test]
    fn rows_of_any_length_round_as_the_half_crate_does() {
        let both = |earlier: f32, later: f32| {
            let [low, high] = [earlier, later].map(|x| half::bf16::from_f32(x).to_bits());
            u32::from(low) | u32::from(high) << 16
        };
        let edges = [f32::NAN, f32::MAX, f32::NEG_INFINITY, -0.0, 1.003_906_2, 1.011_718_8];
        for cols in 1..100 {
            let value = |place: usize| edges.get(place % 23).map_or((place as f32).sin(), |&x| x);
            let values: Vec<_> = (0..3 * cols).map(value).collect();
            let at = |place: usize| values.get(place).copied().unwrap_or(0.0);

            let mut pairs = vec![1.0; 2 * cols];
            pair_rows(MatMut::new(&mut pairs, 2, cols), Mat::new(&values, 3, cols));
            let tops = (0..cols).chain(2 * cols..3 * cols);
            assert_eq!(bits(&pairs), Vec::from_iter(tops.map(|top| both(at(top), at(top + cols)))));

            for zeros in [0, 1] {
                let row = [&[0.0][..zeros], &values[..cols], &[0.0]].concat();
                let expected: Vec<_> = row.chunks_exact(2).map(|x| both(x[0], x[1])).collect();
                let mut pairs = vec![1.0; expected.len()];
                let out = MatMut::new(&mut pairs, 1, expected.len());
                pair_columns(out, Mat::new(&values[..cols], 1, cols), zeros == 1);
                assert_eq!(bits(&pairs), expected, "{cols} columns, {zeros} leading zeros");
            }
        }
    }
}
