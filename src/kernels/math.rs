//! Exponentials and activations on vectors. Each lets NaN through.

use fearless_simd::prelude::*;

use super::isa::Vector;

/// Adding 1.5 * 2^23 rounds a float to an integer, and leaves that integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts. The first is 355/512, so its product with a small integer is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
/// Beyond this, tanh(x / 2) rounds to 1.
const SATURATED: f32 = 18.5;
/// Smaller values are flushed, so that their products with weights are not subnormal either.
const NEGLIGIBLE: f32 = 1e-30;

#[inline(always)]
fn constant<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::<S>::splat(simd, value)
}

/// Unlike `max` and `min`, a comparison keeps NaN on every instruction set.
#[inline(always)]
fn clamp<S: Simd>(simd: S, x: Vector<S>, low: f32, high: f32) -> Vector<S> {
    let x = x.simd_lt(low).select(constant(simd, low), x);
    x.simd_gt(high).select(constant(simd, high), x)
}

/// `(2^n, e^r - 1)` where `x = n ln 2 + r`, for `x` from -87 to 88.
#[inline(always)]
fn reduce<S: Simd>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    // Taylor's series to the seventh power: with |r| <= 0.35 the rest is below 1e-8.
    let mut series = constant(simd, 1.0 / 5040.0);
    for coefficient in [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0] {
        series = series.mul_add(r, coefficient);
    }
    (Vector::<S>::from_bits((shifted.to_bits() + 127) << 23), series * r)
}

/// `e^x`, where results below 1e-37 are zero.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let (scale, rest) = reduce(simd, clamp(simd, x, -86.0, 88.0));
    let y = x.simd_gt(88.0).select(constant(simd, f32::INFINITY), scale.mul_add(rest, scale));
    x.simd_lt(-86.0).select(constant(simd, 0.0), y)
}

#[inline(always)]
fn saturating_exp_m1<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let (scale, rest) = reduce(simd, clamp(simd, x, -SATURATED, SATURATED));
    scale.mul_add(rest, scale - 1.0)
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let e = saturating_exp_m1(simd, x + x);
    e / (e + 2.0)
}

/// The logistic function, accurate in relative terms far into its lower tail.
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    constant(simd, 1.0) / (exp(simd, -x) + 1.0)
}

/// The logistic function for gates. It closes to exactly 0, so products of gates are never subnormal.
#[inline(always)]
pub fn gate<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let e = saturating_exp_m1(simd, x);
    (e + 1.0) / (e + 2.0)
}

#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.simd_lt(0.0).select(constant(simd, 0.0), x)
}

/// `share` of `old`, and the rest of `new`.
#[inline(always)]
pub fn mix<S: Simd>(simd: S, share: Vector<S>, old: Vector<S>, new: Vector<S>) -> Vector<S> {
    share.mul_add(old, (constant(simd, 1.0) - share) * new)
}

/// Zero in place of a vanishing value, before it turns subnormal and slows the arithmetic.
#[inline(always)]
pub fn flush<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.abs().simd_lt(NEGLIGIBLE).select(constant(simd, 0.0), x)
}
