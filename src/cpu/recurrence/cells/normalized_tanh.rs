//! `h = tanh(gain * s / rms(s))`, where `s` is Elman's sum. Only the tests have this cell. It shows,
//! and checks, a phase that needs a whole row and a parameter of its own.

use fearless_simd::prelude::*;

use super::equations::BlockEquations;
use crate::cell::Reach;
use crate::cpu::recurrence::backward_row::{BackwardBlock, BackwardRow};
use crate::cpu::recurrence::forward_row::{ForwardBlock, ForwardRow};
use crate::cpu::simd::Vector;
use crate::cpu::simd::math::{tanh, tanh_slope};

const SUM: usize = 0;
/// The slot for the gain's gradient.
const D_GAIN: usize = 1;
/// The number of the gain among the parameters.
const GAIN: usize = 4;

/// One over the root of the mean square, kept away from infinity.
fn inverse_rms(sum_of_squares: f32, units: usize) -> f32 {
    (sum_of_squares / units as f32 + 0.5).sqrt().recip()
}

pub struct NormalizedTanh;

impl BlockEquations for NormalizedTanh {
    const REACH: Reach = Reach::Row;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, block: &ForwardBlock) {
        for row in 0..block.result.rows() {
            Self::forward_row(simd, block.row(row));
        }
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, block: &BackwardBlock) {
        for row in 0..block.d_result.rows() {
            Self::backward_row(simd, block.row(row));
        }
    }
}

impl NormalizedTanh {
    #[inline(always)]
    fn forward_row<S: Simd>(simd: S, row: ForwardRow) {
        let mut squares = Vector::<S>::splat(simd, 0.0);
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            at.set_slot(SUM, at.slot(SUM) + at.product(0));
            // A slot reads as zero past the end of the row.
            squares += at.slot(SUM) * at.slot(SUM);
        });
        let scale = inverse_rms(squares.reduce_sum(), row.units());
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            at.set_result(tanh(simd, at.parameter(GAIN, 0) * at.slot(SUM) * scale));
        });
    }

    #[inline(always)]
    fn backward_row<S: Simd>(simd: S, row: BackwardRow) {
        let mut squares = Vector::<S>::splat(simd, 0.0);
        for_spans!(simd, row.units(), |span| {
            squares += row.at(span).slot(SUM) * row.at(span).slot(SUM)
        });
        let scale = inverse_rms(squares.reduce_sum(), row.units());

        let mut along = Vector::<S>::splat(simd, 0.0);
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (gain, normal) = (at.parameter(GAIN, 0), at.slot(SUM) * scale);
            let d_scaled = at.take_d_result() * tanh_slope(simd, tanh(simd, gain * normal));
            at.set_slot(D_GAIN, d_scaled);
            along += d_scaled * gain * normal;
        });
        let along = along.reduce_sum() / row.units() as f32;

        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (d_scaled, normal) = (at.slot(D_GAIN), at.slot(SUM) * scale);
            at.set_slot(SUM, (d_scaled * at.parameter(GAIN, 0) - normal * along) * scale);
            at.set_slot(D_GAIN, d_scaled * normal);
        });
    }
}
