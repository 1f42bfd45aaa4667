//! Functions of each element.

use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Matrix};
use crate::primitives::{Binary, Unary};

/// A function's number in `elementwise.cu`, and then its fields.
impl Argument for Unary {
    fn pack(&self, out: &mut Packed) {
        let (number, p, q): (u32, f32, f32) = match *self {
            Self::Tanh => (0, 0.0, 0.0),
            Self::Sigmoid => (1, 0.0, 0.0),
            Self::Exp => (2, 0.0, 0.0),
            Self::Relu => (3, 0.0, 0.0),
            Self::Sqrt => (4, 0.0, 0.0),
            Self::Log => (5, 0.0, 0.0),
            Self::Abs => (6, 0.0, 0.0),
            Self::Power(exponent) => (7, exponent, 0.0),
            Self::Clamp { low, high } => (8, low, high),
            Self::Scale(factor) => (9, factor, 0.0),
            Self::Softplus => (10, 0.0, 0.0),
            Self::LogSigmoid => (11, 0.0, 0.0),
            Self::Gelu => (12, 0.0, 0.0),
            Self::Silu => (13, 0.0, 0.0),
            Self::LeakyRelu(slope) => (14, slope, 0.0),
            Self::ZeroIfInfinite => (15, 0.0, 0.0),
        };
        out.fields(&[&number, &p, &q]);
    }
}

impl Argument for Binary {
    fn pack(&self, out: &mut Packed) {
        let (number, p, q): (u32, f32, f32) = match *self {
            Self::Add => (0, 0.0, 0.0),
            Self::Sub => (1, 0.0, 0.0),
            Self::Mul => (2, 0.0, 0.0),
            Self::Div => (3, 0.0, 0.0),
            Self::Max => (4, 0.0, 0.0),
            Self::Min => (5, 0.0, 0.0),
            Self::ExpOfDifference => (6, 0.0, 0.0),
            Self::MoveTowards(fraction) => (7, fraction, 0.0),
            Self::MaskedFill(value) => (8, value, 0.0),
            Self::SquaredError => (9, 0.0, 0.0),
            Self::LogisticLoss => (10, 0.0, 0.0),
            Self::KlTerm => (11, 0.0, 0.0),
            Self::TanhBackward => (12, 0.0, 0.0),
            Self::SigmoidBackward => (13, 0.0, 0.0),
            Self::ReluBackward => (14, 0.0, 0.0),
            Self::SqrtBackward => (15, 0.0, 0.0),
            Self::NormBackward => (16, 0.0, 0.0),
            Self::AbsBackward => (17, 0.0, 0.0),
            Self::PowerBackward(exponent) => (18, exponent, 0.0),
            Self::ClampBackward { low, high } => (19, low, high),
            Self::DivPartialB => (20, 0.0, 0.0),
            Self::MaxPartialA => (21, 0.0, 0.0),
            Self::SquaredErrorPartialA => (22, 0.0, 0.0),
            Self::LogisticLossPartialA => (23, 0.0, 0.0),
            Self::KlTermPartialB => (24, 0.0, 0.0),
            Self::SoftplusBackward => (25, 0.0, 0.0),
            Self::LogSigmoidBackward => (26, 0.0, 0.0),
            Self::GeluBackward => (27, 0.0, 0.0),
            Self::SiluBackward => (28, 0.0, 0.0),
            Self::LeakyReluBackward(slope) => (29, slope, 0.0),
        };
        out.fields(&[&number, &p, &q]);
    }
}

/// One side of a binary function, as it is broadcast to the result.
pub enum Operand {
    Constant(f32),
    /// Each value serves `repeats` elements in a row, and after the last value comes the first again.
    Values {
        values: Array,
        repeats: u32,
    },
}

impl Argument for Operand {
    fn pack(&self, out: &mut Packed) {
        match self {
            Self::Constant(constant) => out.fields(&[&None::<&Array>, &1u32, constant]),
            Self::Values { values, repeats } => out.fields(&[values, repeats, &0f32]),
        }
    }
}

/// `out = op(x)`.
pub fn unary(op: Unary, out: &Array, x: &Array) -> Result<()> {
    out.gpu().launch("unary", Work::Threads(out.len()), &[out, x, &op])
}

/// `out = op(a, b)`.
pub fn binary(op: Binary, out: &Array, a: &Operand, b: &Operand) -> Result<()> {
    out.gpu().launch("binary", Work::Threads(out.len()), &[out, a, b, &op])
}

/// `out = start + a * b`, on matrices of one shape. `start` may be `out`.
pub fn multiply_add(
    out: &Matrix,
    start: Option<&Matrix>,
    a: &Matrix,
    b: Option<&Matrix>,
) -> Result<()> {
    out.gpu().launch("multiply_add", Work::Threads(out.len()), &[out, &start, a, &b])
}
