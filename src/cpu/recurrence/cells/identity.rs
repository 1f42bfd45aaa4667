//! A phase that is only a product, such as an LSTM's projection.

use fearless_simd::prelude::*;

use super::equations::UnitEquations;
use crate::cpu::recurrence::backward_row::BackwardUnits;
use crate::cpu::recurrence::forward_row::ForwardUnits;

pub struct Identity;

impl UnitEquations for Identity {
    #[inline(always)]
    fn forward<S: Simd>(_: S, at: ForwardUnits<S>) {
        at.set_result(at.product(0));
    }

    #[inline(always)]
    fn backward<S: Simd>(_: S, at: BackwardUnits<S>) {
        at.set_slot(at.gradient_slot(0), at.take_d_result());
    }
}
