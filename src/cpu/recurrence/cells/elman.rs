//! Elman's cell, with either activation. Its one slot saves the output.

use fearless_simd::prelude::*;

use super::equations::UnitEquations;
use crate::cpu::recurrence::backward_row::BackwardUnits;
use crate::cpu::recurrence::forward_row::ForwardUnits;
use crate::cpu::simd::Vector;
use crate::cpu::simd::math::{relu, tanh, tanh_slope};

pub struct Tanh;

impl UnitEquations for Tanh {
    #[inline(always)]
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let hidden = tanh(simd, at.slot(0) + at.product(0));
        at.set_result(hidden);
        at.save(0, hidden);
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>) {
        at.set_slot(0, at.take_d_result() * tanh_slope(simd, at.slot(0)));
    }
}

pub struct Relu;

impl UnitEquations for Relu {
    #[inline(always)]
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>) {
        let hidden = relu(simd, at.slot(0) + at.product(0));
        at.set_result(hidden);
        at.save(0, hidden);
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>) {
        let zero = Vector::<S>::splat(simd, 0.0);
        at.set_slot(0, at.slot(0).simd_le(0.0).select(zero, at.take_d_result()));
    }
}
