//! The LSTM.

use fearless_simd::prelude::*;

use super::equations::UnitEquations;
use crate::cpu::recurrence::backward_row::BackwardUnits;
use crate::cpu::recurrence::forward_row::ForwardUnits;
use crate::cpu::simd::math::{gate, gate_slope, tanh, tanh_slope};

pub const INPUT: usize = 0;
pub const FORGET: usize = 1;
pub const CANDIDATE: usize = 2;
pub const OUTPUT: usize = 3;
const OLD_CELL: usize = 4;

pub struct Lstm;

impl UnitEquations for Lstm {
    #[inline(always)]
    fn open_gates<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let input = gate(simd, at.slot(INPUT) + at.product(INPUT));
        let forget = gate(simd, at.slot(FORGET) + at.product(FORGET));
        let candidate = tanh(simd, at.slot(CANDIDATE) + at.product(CANDIDATE));
        let output = gate(simd, at.slot(OUTPUT) + at.product(OUTPUT));
        at.set_slot(INPUT, input);
        at.set_slot(FORGET, forget);
        at.set_slot(CANDIDATE, candidate);
        at.set_slot(OUTPUT, output);
    }

    #[inline(always)]
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let old_cell = at.cell();
        let cell = at.slot(FORGET).mul_add(old_cell, at.slot(INPUT) * at.slot(CANDIDATE));
        at.set_result(at.slot(OUTPUT) * tanh(simd, cell));
        at.set_cell(cell);
        at.save(OLD_CELL, old_cell);
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>) {
        let (input, forget) = (at.slot(INPUT), at.slot(FORGET));
        let (candidate, output) = (at.slot(CANDIDATE), at.slot(OUTPUT));
        let old_cell = at.slot(OLD_CELL);
        let squashed = tanh(simd, forget.mul_add(old_cell, input * candidate));

        let d_hidden = at.take_d_result();
        let d_cell = (d_hidden * output).mul_add(tanh_slope(simd, squashed), at.d_new_cell());
        at.set_d_old_cell(d_cell * forget);
        at.set_slot(INPUT, d_cell * candidate * gate_slope(simd, input));
        at.set_slot(FORGET, d_cell * old_cell * gate_slope(simd, forget));
        at.set_slot(CANDIDATE, d_cell * input * tanh_slope(simd, candidate));
        at.set_slot(OUTPUT, d_hidden * squashed * gate_slope(simd, output));
    }
}
