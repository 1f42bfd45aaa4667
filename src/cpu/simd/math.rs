//! Exponentials, logarithms and activations on vectors. Each lets NaN through.

use fearless_simd::prelude::*;

use super::vector::Vector;

/// Adding 1.5 * 2^23 rounds a float to an integer, and leaves that integer in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts. The first is 355/512, so its product with a small integer is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
/// Beyond this, tanh is within 3e-7 of 1.
const SATURATED: f32 = 7.9;
/// Up to there, `tanh(x) / x` is the ratio of these polynomials in `x²`, highest power first. They
/// are a minimax fit by Lawson's reweighting, with a relative error of 6e-9 before rounding.
const TANH_NUMERATOR: [f32; 5] =
    [1.548_963_6e-8, 2.206_694_4e-5, 3.581_643_3e-3, 0.134_528_59, 1.0];
const TANH_DENOMINATOR: [f32; 5] = [8.623_719_6e-7, 3.427_984_5e-4, 2.620_234e-2, 0.467_861_9, 1.0];
/// Smaller values are flushed, so that their products with weights are not subnormal either.
const NEGLIGIBLE: f32 = 1e-30;

#[inline(always)]
fn constant<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::<S>::splat(simd, value)
}

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: Vector<S>, coefficients: [f32; N]) -> Vector<S> {
    let mut sum = constant(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `e^x` for `x` from -86 to 88.
#[inline(always)]
fn exp_within_range<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    // x = n ln 2 + r, and with |r| <= 0.35 Taylor's series for e^r - 1 leaves out less than 1e-8.
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x));
    let taylor = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    let scale = Vector::<S>::from_bits((shifted.to_bits() + 127) << 23);
    scale.mul_add(polynomial(simd, r, taylor) * r, scale)
}

/// `e^x`, where results below 1e-37 are zero.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let y = x.simd_gt(88.0).select(constant(simd, f32::INFINITY), exp_within_range(simd, x));
    x.simd_lt(-86.0).select(constant(simd, 0.0), y)
}

/// `e^x` for `x <= 0`, where results that are about [`NEGLIGIBLE`] or less are zero.
#[inline(always)]
pub fn exp_of_negative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.simd_lt(-69.0).select(constant(simd, 0.0), exp_within_range(simd, x))
}

/// `ln(1 + x)` for `x` from -0.5 to 1.
#[inline(always)]
fn ln_1p<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    // It is 2 artanh(z), and with |z| <= 1/3 this much of the series leaves out less than 2e-8.
    let z = x / (x + 2.0);
    let series = [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    // The small term keeps the square from being subnormal.
    z * polynomial(simd, z.mul_add(z, 1e-25), series)
}

/// The logarithm of a sum of powers whose largest is 1, or of 0.
#[inline(always)]
pub fn ln_of_sum<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    // x = 2^n m, with m from 1 to 2. In the low bits of 2^23, n becomes a float.
    let n = Vector::<S>::from_bits((x.to_bits() >> 23) | 0x4b00_0000) - (8_388_608.0 + 127.0);
    let m = Vector::<S>::from_bits((x.to_bits() & 0x007f_ffff) | 0x3f80_0000);
    let ln = n.mul_add(std::f32::consts::LN_2, ln_1p(simd, m - 1.0));
    x.simd_gt(0.0).select(ln, x - f32::INFINITY)
}

/// `x`, but 0 in place of -inf. Subtracting it from -inf gives no NaN.
#[inline(always)]
pub fn or_zero<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.simd_eq(f32::NEG_INFINITY).select(constant(simd, 0.0), x)
}

/// `ln(1 + e^x)`.
#[inline(always)]
pub fn softplus<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    relu(simd, x) + ln_1p(simd, exp_of_negative(simd, -x.abs()))
}

/// The standard normal distribution's probability below `x`, and its density there.
#[inline(always)]
pub fn normal_distribution<S: Simd>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    // Formula 26.2.17 of Abramowitz and Stegun (1964), which is within 7.5e-8.
    let density = exp_of_negative(simd, x * x * -0.5) * 0.398_942_3;
    let t = constant(simd, 1.0) / x.abs().mul_add(0.231_641_9, 1.0);
    let coefficients = [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53];
    let tail = density * t * polynomial(simd, t, coefficients);
    (x.simd_lt(0.0).select(tail, constant(simd, 1.0) - tail), density)
}

/// From the coefficients of `p(x²)`, those of `factor * p((scale * x)²)`.
#[inline(always)]
fn rescaled(mut coefficients: [f32; 5], scale: f32, mut factor: f32) -> [f32; 5] {
    for coefficient in coefficients.iter_mut().rev() {
        *coefficient *= factor;
        factor *= scale * scale;
    }
    coefficients
}

/// `scale * tanh(scale * x)`. The scale is a power of 2, so it goes into the constants at no cost.
#[inline(always)]
fn scaled_tanh<S: Simd>(simd: S, x: Vector<S>, scale: f32) -> Vector<S> {
    // The small term keeps the square of a small number, and its products, from being subnormal.
    let square = x.mul_add(x, 1e-25);
    let numerator = polynomial(simd, square, rescaled(TANH_NUMERATOR, scale, scale * scale));
    let denominator = polynomial(simd, square, rescaled(TANH_DENOMINATOR, scale, 1.0));
    let is_saturated = square.simd_gt(SATURATED * SATURATED / (scale * scale));
    is_saturated.select(constant(simd, scale).copysign(x), x * numerator / denominator)
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    scaled_tanh(simd, x, 1.0)
}

/// The logistic function, accurate in relative terms far into its lower tail.
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    constant(simd, 1.0) / (exp(simd, -x) + 1.0)
}

/// The logistic function for gates. It closes to exactly 0, so products of gates are never subnormal.
#[inline(always)]
pub fn gate<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    scaled_tanh(simd, x, 0.5) + 0.5
}

#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.simd_lt(0.0).select(constant(simd, 0.0), x)
}

/// `kept * old + (1 - kept) * new`.
#[inline(always)]
pub fn mix<S: Simd>(simd: S, kept: Vector<S>, old: Vector<S>, new: Vector<S>) -> Vector<S> {
    kept.mul_add(old, (constant(simd, 1.0) - kept) * new)
}

/// Zero in place of a vanishing value, before it turns subnormal and slows the arithmetic.
#[inline(always)]
pub fn flush<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.abs().simd_lt(NEGLIGIBLE).select(constant(simd, 0.0), x)
}

/// The derivative of [`gate`], from its value.
#[inline(always)]
pub fn gate_slope<S: Simd>(_: S, y: Vector<S>) -> Vector<S> {
    (-y).mul_add(y, y)
}

/// The derivative of [`tanh`], from its value.
#[inline(always)]
pub fn tanh_slope<S: Simd>(_: S, y: Vector<S>) -> Vector<S> {
    (-y).mul_add(y, 1.0)
}
