//! The LSTM with a norm on each of its two products, and one on its cell state.
//!
//! | Slots | What the forward pass saves | The gradient that the backward pass leaves |
//! | --- | --- | --- |
//! | 0 to 3 | The gates | Of the input's product |
//! | 4 to 7 | The scales of the state's, the input's and the cell's norm | Of the state's product |
//! | 8 to 11 | The input's product, standardised | Of `gain_ih` |
//! | 12 to 15 | The state's product, standardised | Of `gain_hh` |
//! | 16 to 19 | In the first, the old cell state | Of the gates' sums, and so of both biases |
//! | 20 | The new cell state, standardised | Of `gain_cell` |
//! | 21 | | Of `bias_cell` |

use fearless_simd::prelude::*;

use super::equations::RowEquations;
use super::lstm::{CANDIDATE, FORGET, INPUT, OUTPUT};
use super::norm::{Norm, Products};
use crate::cell::{GAIN_CELL, GAIN_HH, GAIN_IH, SHIFT_CELL, SHIFT_HH, SHIFT_IH};
use crate::cpu::recurrence::backward_row::BackwardRow;
use crate::cpu::recurrence::forward_row::{ForwardRow, ForwardUnits};
use crate::cpu::simd::Vector;
use crate::cpu::simd::math::{gate, gate_slope, tanh, tanh_slope};

/// The first of four slots for the gradients of the gates' sums.
const D_SUMS: usize = 16;
/// The backward pass reads it before it writes there.
const OLD_CELL: usize = D_SUMS;

// The backward pass fills `OF_STATE.d_input` last. Until then, the other two norms borrow its slots.
const OF_INPUT: Norm<4> =
    Norm { gain: GAIN_IH, bias: SHIFT_IH, standard: 8, scale: 5, d_output: D_SUMS, d_input: 0 };
const OF_STATE: Norm<4> =
    Norm { gain: GAIN_HH, bias: SHIFT_HH, standard: 12, scale: 4, d_output: D_SUMS, d_input: 4 };
const OF_CELL: Norm<1> =
    Norm { gain: GAIN_CELL, bias: SHIFT_CELL, standard: 20, scale: 6, d_output: 21, d_input: 6 };

pub struct LayerNormLstm;

impl RowEquations for LayerNormLstm {
    #[inline(always)]
    fn forward<S: Simd>(simd: S, row: ForwardRow) {
        let products = Products::fit(simd, row, OF_INPUT, OF_STATE);
        for number in [INPUT, FORGET, CANDIDATE, OUTPUT] {
            products.sum_into_slot(simd, number);
        }
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (input, forget) = (gate(simd, at.slot(INPUT)), gate(simd, at.slot(FORGET)));
            let (candidate, output) = (tanh(simd, at.slot(CANDIDATE)), gate(simd, at.slot(OUTPUT)));
            at.set_slot(INPUT, input);
            at.set_slot(FORGET, forget);
            at.set_slot(CANDIDATE, candidate);
            at.set_slot(OUTPUT, output);
        });

        let of_cell = OF_CELL.fit(
            simd,
            row,
            #[inline(always)]
            |at, _| new_cell(at),
        );
        let of_cell = of_cell.gate(0);
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let cell = new_cell(at);
            at.set_result(at.slot(OUTPUT) * tanh(simd, of_cell.apply(at, cell)));
            at.save(OLD_CELL, at.cell());
            at.set_cell(cell);
        });
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, row: BackwardRow) {
        let of_cell = OF_CELL.saved_gate(row, 0);
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (output, d_hidden) = (at.slot(OUTPUT), at.take_d_result());
            let squashed = tanh(simd, of_cell.output(at));
            at.set_slot(D_SUMS + OUTPUT, d_hidden * squashed * gate_slope(simd, output));
            at.set_slot(OF_CELL.d_output, d_hidden * output * tanh_slope(simd, squashed));
        });
        OF_CELL.backward(simd, row);

        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            let (input, forget, candidate) = (at.slot(INPUT), at.slot(FORGET), at.slot(CANDIDATE));
            let (old_cell, d_cell) =
                (at.slot(OLD_CELL), at.slot(OF_CELL.d_input) + at.d_new_cell());
            at.set_d_old_cell(d_cell * forget);
            at.set_slot(D_SUMS + INPUT, d_cell * candidate * gate_slope(simd, input));
            at.set_slot(D_SUMS + FORGET, d_cell * old_cell * gate_slope(simd, forget));
            at.set_slot(D_SUMS + CANDIDATE, d_cell * input * tanh_slope(simd, candidate));
        });
        OF_INPUT.backward(simd, row);
        OF_STATE.backward(simd, row);
    }
}

#[inline(always)]
fn new_cell<S: Simd>(at: ForwardUnits<S>) -> Vector<S> {
    at.slot(FORGET).mul_add(at.cell(), at.slot(INPUT) * at.slot(CANDIDATE))
}
