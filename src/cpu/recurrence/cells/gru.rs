//! PyTorch's GRU, and the two phases of the GRU that resets first.

use fearless_simd::prelude::*;

use super::equations::UnitEquations;
use crate::cpu::recurrence::backward_row::BackwardUnits;
use crate::cpu::recurrence::forward_row::ForwardUnits;
use crate::cpu::simd::Vector;
use crate::cpu::simd::math::{gate, gate_slope, tanh, tanh_slope};

pub const RESET: usize = 0;
pub const UPDATE: usize = 1;
pub const CANDIDATE: usize = 2;
/// In PyTorch's GRU, the slot for the candidate's recurrent sum.
const RECURRENT: usize = 3;

pub struct Gru;

impl UnitEquations for Gru {
    #[inline(always)]
    fn open_gates<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let reset = gate(simd, at.slot(RESET) + at.product(RESET));
        let update = gate(simd, at.slot(UPDATE) + at.product(UPDATE));
        at.set_slot(RESET, reset);
        at.set_slot(UPDATE, update);
    }

    #[inline(always)]
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let (reset, update) = (at.slot(RESET), at.slot(UPDATE));
        let recurrent = at.product(CANDIDATE);
        let candidate = tanh(simd, reset.mul_add(recurrent, at.slot(CANDIDATE)));
        at.set_result(update.mul_add(at.hidden() - candidate, candidate));

        at.save(CANDIDATE, candidate);
        at.save(RECURRENT, recurrent);
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>) {
        let (reset, recurrent) = (at.slot(RESET), at.slot(RECURRENT));
        let d_candidate = through_update(simd, at);
        at.set_slot(RESET, d_candidate * recurrent * gate_slope(simd, reset));
        at.set_slot(RECURRENT, d_candidate * reset);
    }
}

/// Goes back through `update * hidden + (1 - update) * candidate`. It leaves the gradients of the two
/// gates' sums in their slots, and returns the candidate's.
#[inline(always)]
fn through_update<S: Simd>(simd: S, at: BackwardUnits<S>) -> Vector<S> {
    let (update, candidate, hidden) = (at.slot(UPDATE), at.slot(CANDIDATE), at.hidden());
    let d = at.take_d_result();
    let d_candidate = (-update).mul_add(d, d) * tanh_slope(simd, candidate);
    at.add_d_hidden(d * update);
    at.set_slot(UPDATE, d * (hidden - candidate) * gate_slope(simd, update));
    at.set_slot(CANDIDATE, d_candidate);
    d_candidate
}

/// The first phase: both gates, and the state as the candidate's product will see it.
pub struct ResetState;

impl UnitEquations for ResetState {
    #[inline(always)]
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let reset = gate(simd, at.slot(RESET) + at.product(RESET));
        let update = gate(simd, at.slot(UPDATE) + at.product(UPDATE));
        at.set_result(reset * at.dropped_hidden());
        at.set_slot(UPDATE, update);
        at.save(RESET, reset);
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>) {
        let (reset, d) = (at.slot(RESET), at.take_d_result());
        at.set_slot(RESET, d * at.dropped_hidden() * gate_slope(simd, reset));
        at.add_d_dropped_hidden(d * reset);
    }
}

/// The second phase: the candidate, which is its product's only gate, and the new state.
pub struct ResetFirstCandidate;

impl UnitEquations for ResetFirstCandidate {
    #[inline(always)]
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let candidate = tanh(simd, at.slot(CANDIDATE) + at.product(0));
        at.set_result(at.slot(UPDATE).mul_add(at.hidden() - candidate, candidate));
        at.save(CANDIDATE, candidate);
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>) {
        through_update(simd, at);
    }
}
