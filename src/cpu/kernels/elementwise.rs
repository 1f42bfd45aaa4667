//! Functions of each element.

use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::prelude::*;

use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::simd::math;
use crate::cpu::threads::Threads;
use crate::primitives::{Binary, Unary};

/// `out = op(x)`.
pub fn unary(threads: Threads, op: Unary, out: &mut [f32], x: &[f32]) {
    threads.for_chunks([out], |range, [out]| unary_chunk(op, out, &x[range]));
}

/// `out = op(a, b)`. Without `a`, it is what `out` holds.
pub fn binary(threads: Threads, op: Binary, out: &mut [f32], a: Option<&[f32]>, b: &[f32]) {
    threads.for_chunks([out], |range, [out]| {
        if let Some(a) = a {
            out.copy_from_slice(&a[range.clone()]);
        }
        combine(op, out, &b[range]);
    });
}

fn unary_chunk(op: Unary, out: &mut [f32], x: &[f32]) {
    // `on_vectors!` stores a function of each vector of `x`.
    macro_rules! on_vectors {
        ($simd:ident, |$x:ident| $y:expr) => {
            for_spans!($simd, out.len(), |span| {
                let $x = span.load(x);
                span.store(out, $y)
            })
        };
    }
    vectorized!(|simd| match op {
        Unary::Tanh => on_vectors!(simd, |x| math::tanh(simd, x)),
        Unary::Sigmoid => on_vectors!(simd, |x| math::sigmoid(simd, x)),
        Unary::Exp => on_vectors!(simd, |x| math::exp(simd, x)),
        Unary::Softplus => on_vectors!(simd, |x| math::softplus(simd, x)),
        Unary::LogSigmoid => on_vectors!(simd, |x| -math::softplus(simd, -x)),
        Unary::Gelu => on_vectors!(simd, |x| x * math::normal_distribution(simd, x).0),
        Unary::Silu => on_vectors!(simd, |x| x * math::sigmoid(simd, x)),
        Unary::LeakyRelu(slope) =>
            by_vector(simd, out, x, |_, x| if x > 0.0 { x } else { x * slope }),
        Unary::Relu => by_vector(simd, out, x, |_, x| if x < 0.0 { 0.0 } else { x }),
        Unary::ZeroIfInfinite =>
            one_by_one(out, x, |_, x| if x == f32::INFINITY { 0.0 } else { x }),
        Unary::Sqrt => by_vector(simd, out, x, |_, x| x.sqrt()),
        Unary::Abs => by_vector(simd, out, x, |_, x| x.abs()),
        Unary::Clamp { low, high } => by_vector(simd, out, x, |_, x| x.clamp(low, high)),
        Unary::Scale(factor) => by_vector(simd, out, x, |_, x| x * factor),
        Unary::Log => one_by_one(out, x, |_, x| x.ln()),
        Unary::Power(exponent) => one_by_one(out, x, |_, x| x.powf(exponent)),
    });
}

/// `a = op(a, b)`.
pub fn combine(op: Binary, a: &mut [f32], b: &[f32]) {
    // `each!` builds a vector loop for each instruction set. A function that calls the system's
    // maths library cannot be vectorised, and takes `one_by_one`.
    macro_rules! each {
        ($f:expr) => {
            vectorized!(|simd| by_vector(simd, a, b, $f))
        };
    }
    // `on_vectors!` does the same for a function that is written on vectors.
    macro_rules! on_vectors {
        (|$simd:ident, $a:ident, $b:ident| $result:expr) => {
            vectorized!(|$simd| for_spans!($simd, a.len(), |span| {
                let ($a, $b) = (span.load(a), span.load(b));
                span.store(a, $result)
            }))
        };
    }
    match op {
        Binary::Add => each!(|a, b| a + b),
        Binary::Sub => each!(|a, b| a - b),
        Binary::Mul => each!(|a, b| a * b),
        Binary::Div => each!(|a, b| a / b),
        Binary::Max => each!(|a, b| if a > b || a.is_nan() { a } else { b }),
        Binary::Min => each!(|a, b| if a < b || a.is_nan() { a } else { b }),
        Binary::ExpOfDifference => one_by_one(a, b, |a, b| (a - b).exp()),
        Binary::MoveTowards(fraction) => each!(|a, b| a + (b - a) * fraction),
        Binary::MaskedFill(value) => each!(|a, masked| if masked == 0.0 { a } else { value }),

        Binary::SquaredError => each!(|x, t| (x - t) * (x - t)),
        Binary::LogisticLoss => {
            one_by_one(a, b, |x, t| x.max(0.0) - x * t + (-x.abs()).exp().ln_1p())
        }
        Binary::KlTerm => one_by_one(a, b, |x, t| if t == 0.0 { 0.0 } else { t * (t.ln() - x) }),

        Binary::TanhBackward => each!(|d, y| d * (1.0 - y * y)),
        Binary::SigmoidBackward => each!(|d, y| d * y * (1.0 - y)),
        Binary::ReluBackward => each!(|d, y| if y <= 0.0 { 0.0 } else { d }),
        Binary::SqrtBackward => each!(|d, y| d / (2.0 * y)),
        Binary::NormBackward => each!(|d, y| if y == 0.0 { 0.0 } else { d / (2.0 * y) }),

        Binary::AbsBackward => each!(|d, x| if x == 0.0 { 0.0 } else { d * x.signum() }),
        Binary::PowerBackward(0.0) => a.fill(0.0),
        Binary::PowerBackward(power) => one_by_one(a, b, |d, x| d * power * x.powf(power - 1.0)),
        Binary::ClampBackward { low, high } => {
            each!(|d, x| if (low..=high).contains(&x) { d } else { 0.0 })
        }
        Binary::SoftplusBackward => on_vectors!(|simd, d, x| d * math::sigmoid(simd, x)),
        Binary::LogSigmoidBackward => on_vectors!(|simd, d, x| d * math::sigmoid(simd, -x)),
        Binary::GeluBackward => on_vectors!(|simd, d, x| {
            let (below, density) = math::normal_distribution(simd, x);
            d * x.mul_add(density, below)
        }),
        Binary::SiluBackward => on_vectors!(|simd, d, x| {
            let gate = math::sigmoid(simd, x);
            d * x.mul_add(math::gate_slope(simd, gate), gate)
        }),
        Binary::LeakyReluBackward(slope) => each!(|d, x| if x > 0.0 { d } else { d * slope }),

        Binary::DivPartialB => each!(|a, b| -(a / b) / b),
        Binary::MaxPartialA => each!(|a, b| if a == b { 0.5 } else { f32::from(a > b) }),
        Binary::SquaredErrorPartialA => each!(|x, t| 2.0 * (x - t)),
        Binary::LogisticLossPartialA => one_by_one(a, b, |x, t| (1.0 + (-x).exp()).recip() - t),
        Binary::KlTermPartialB => {
            one_by_one(a, b, |x, t| if t == 0.0 { 0.0 } else { t.ln() + 1.0 - x })
        }
    }
}

/// `a = op(a, b)`.
pub fn combine_matrices(op: Binary, a: &mut MatMut, b: Mat) {
    assert_eq!(a.rows(), b.rows());
    for row in 0..a.rows() {
        combine(op, a.row(row), b.row(row));
    }
}

/// `out += factor * x`.
pub fn add_scaled(out: &mut [f32], factor: f32, x: &[f32]) {
    vectorized!(|simd| by_vector(simd, out, x, |out, x| out + factor * x));
}

/// `a = f(a, b)`, for an `f` that the compiler can turn into vector instructions. It may also be
/// called on zeros, for results that are dropped.
#[inline(always)]
fn by_vector<S: Simd>(simd: S, a: &mut [f32], b: &[f32], f: impl Fn(f32, f32) -> f32) {
    assert_eq!(a.len(), b.len());
    for_spans!(simd, a.len(), |span| {
        // The compiler should turn the inner loop into one vector. Without this fence, which emits
        // nothing, it vectorises the outer loop instead, and needs slow gathers for that.
        compiler_fence(Ordering::SeqCst);
        let (mut results, others) = (span.load(a), span.load(b));
        for (result, &other) in results.as_mut_slice().iter_mut().zip(others.as_slice()) {
            *result = f(*result, other);
        }
        span.store(a, results)
    });
}

/// `a = f(a, b)`, for an `f` that calls the system's maths library.
#[inline]
fn one_by_one(a: &mut [f32], b: &[f32], f: impl Fn(f32, f32) -> f32) {
    assert_eq!(a.len(), b.len());
    for (a, &b) in a.iter_mut().zip(b) {
        *a = f(*a, b);
    }
}
