//! PyTorch's GRU with a norm on each of its two products.
//!
//! | Slots | What the forward pass saves | The gradient that the backward pass leaves |
//! | --- | --- | --- |
//! | 0 to 2 | The gates | Of the input's product |
//! | 3 to 5 | The scales of the state's and the input's norm | Of the state's product |
//! | 6 to 8 | The input's product, standardised | Of `gain_ih` |
//! | 9 to 11 | The state's product, standardised | Of `gain_hh` |
//! | 12 to 14 | | Of `bias_ih` |
//! | 15 to 17 | | Of `bias_hh` |

use fearless_simd::prelude::*;

use super::equations::RowEquations;
use super::gru::{CANDIDATE, RESET, UPDATE};
use super::norm::{Norm, Products};
use crate::cell::{GAIN_HH, GAIN_IH, SHIFT_HH, SHIFT_IH};
use crate::cpu::recurrence::backward_row::BackwardRow;
use crate::cpu::recurrence::forward_row::ForwardRow;
use crate::cpu::simd::math::{gate, gate_slope, tanh, tanh_slope};

// The backward pass fills `OF_STATE.d_input` last. Until then, both scales borrow its slots.
const OF_INPUT: Norm<3> =
    Norm { gain: GAIN_IH, bias: SHIFT_IH, standard: 6, scale: 4, d_output: 12, d_input: 0 };
const OF_STATE: Norm<3> =
    Norm { gain: GAIN_HH, bias: SHIFT_HH, standard: 9, scale: 3, d_output: 15, d_input: 3 };

pub struct LayerNormGru;

impl RowEquations for LayerNormGru {
    #[inline(always)]
    fn forward<S: Simd>(simd: S, row: ForwardRow) {
        let products = Products::fit(simd, row, OF_INPUT, OF_STATE);
        for number in [RESET, UPDATE] {
            products.sum_into_slot(simd, number);
        }
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (reset, update) = (gate(simd, at.slot(RESET)), gate(simd, at.slot(UPDATE)));
            at.set_slot(RESET, reset);
            at.set_slot(UPDATE, update);
        });
        let (of_input, of_state) =
            (products.of_input.gate(CANDIDATE), products.of_state.gate(CANDIDATE));
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let from_input = of_input.apply(at, at.slot(CANDIDATE));
            let recurrent = of_state.apply(at, at.product(CANDIDATE));
            let candidate = tanh(simd, at.slot(RESET).mul_add(recurrent, from_input));
            at.set_result(at.slot(UPDATE).mul_add(at.hidden() - candidate, candidate));
            at.save(CANDIDATE, candidate);
        });
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, row: BackwardRow) {
        let of_state = OF_STATE.saved_gate(row, CANDIDATE);
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (reset, update, candidate) = (at.slot(RESET), at.slot(UPDATE), at.slot(CANDIDATE));
            let (recurrent, d) = (of_state.output(at), at.take_d_result());
            at.add_d_hidden(d * update);

            let d_candidate = (-update).mul_add(d, d) * tanh_slope(simd, candidate);
            let d_update = d * (at.hidden() - candidate) * gate_slope(simd, update);
            let d_reset = d_candidate * recurrent * gate_slope(simd, reset);
            for first in [OF_INPUT.d_output, OF_STATE.d_output] {
                at.set_slot(first + RESET, d_reset);
                at.set_slot(first + UPDATE, d_update);
            }
            at.set_slot(OF_INPUT.d_output + CANDIDATE, d_candidate);
            at.set_slot(OF_STATE.d_output + CANDIDATE, d_candidate * reset);
        });
        OF_INPUT.backward(simd, row);
        OF_STATE.backward(simd, row);
    }
}
