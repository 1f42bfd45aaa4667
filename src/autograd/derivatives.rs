//! Each element-wise function that the tape has, with its derivatives.

use crate::ops::{binary, unary};
use crate::primitives::{Binary, Unary};
use crate::{Result, Tensor};

/// A function of one operand.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub forward: Unary,
    /// It takes the output's gradient and what is `saved`, and gives the input's gradient.
    pub backward: Binary,
    pub saved: Saved,
}

/// What a [`Function`] saves for its backward pass.
#[derive(Clone, Copy, Debug)]
pub enum Saved {
    Input,
    Output,
}

impl Function {
    /// A function whose derivative is written in terms of its input.
    pub const fn by_input(forward: Unary, backward: Binary) -> Self {
        Self { forward, backward, saved: Saved::Input }
    }

    /// A function whose derivative is written in terms of its output.
    pub const fn by_output(forward: Unary, backward: Binary) -> Self {
        Self { forward, backward, saved: Saved::Output }
    }
}

pub const TANH: Function = Function::by_output(Unary::Tanh, Binary::TanhBackward);
pub const SIGMOID: Function = Function::by_output(Unary::Sigmoid, Binary::SigmoidBackward);
pub const RELU: Function = Function::by_output(Unary::Relu, Binary::ReluBackward);
pub const EXP: Function = Function::by_output(Unary::Exp, Binary::Mul);
pub const SQRT: Function = Function::by_output(Unary::Sqrt, Binary::SqrtBackward);
pub const LOG: Function = Function::by_input(Unary::Log, Binary::Div);
pub const ABS: Function = Function::by_input(Unary::Abs, Binary::AbsBackward);
pub const SOFTPLUS: Function = Function::by_input(Unary::Softplus, Binary::SoftplusBackward);
pub const LOG_SIGMOID: Function = Function::by_input(Unary::LogSigmoid, Binary::LogSigmoidBackward);
pub const GELU: Function = Function::by_input(Unary::Gelu, Binary::GeluBackward);
pub const SILU: Function = Function::by_input(Unary::Silu, Binary::SiluBackward);

/// From the result's gradient and both operands to the gradient of one of them, before any summing.
type Partial = fn(Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// A function of two operands, `a` and `b`.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    pub forward: Binary,
    pub by_a: Partial,
    pub by_b: Partial,
}

/// `d` times `slope(a, b)`.
fn chain(d: Tensor, slope: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    binary(Binary::Mul, binary(slope, a.clone(), b)?, &d)
}

fn negated(x: &Tensor) -> Result<Tensor> {
    unary(Unary::Scale(-1.0), x)
}

pub const ADD: Operator =
    Operator { forward: Binary::Add, by_a: |d, _, _| Ok(d), by_b: |d, _, _| Ok(d) };

pub const SUB: Operator =
    Operator { forward: Binary::Sub, by_a: |d, _, _| Ok(d), by_b: |d, _, _| negated(&d) };

pub const MUL: Operator = Operator {
    forward: Binary::Mul,
    by_a: |d, _, b| binary(Binary::Mul, d, b),
    by_b: |d, a, _| binary(Binary::Mul, d, a),
};

pub const DIV: Operator = Operator {
    forward: Binary::Div,
    by_a: |d, _, b| binary(Binary::Div, d, b),
    by_b: |d, a, b| chain(d, Binary::DivPartialB, a, b),
};

pub const MAXIMUM: Operator = Operator {
    forward: Binary::Max,
    by_a: |d, a, b| chain(d, Binary::MaxPartialA, a, b),
    by_b: |d, a, b| chain(d, Binary::MaxPartialA, b, a),
};

/// The smaller side gets the gradient that the maximum gives to the larger.
pub const MINIMUM: Operator =
    Operator { forward: Binary::Min, by_a: MAXIMUM.by_b, by_b: MAXIMUM.by_a };

/// `a`, with zeros where the constant `b` is not zero.
pub const UNLESS: Operator = Operator {
    forward: Binary::MaskedFill(0.0),
    by_a: |d, _, b| binary(Binary::MaskedFill(0.0), d, b),
    by_b: |_, _, _| unreachable!("a mask wants no gradient"),
};

pub const SQUARED_ERROR: Operator = Operator {
    forward: Binary::SquaredError,
    by_a: |d, x, target| chain(d, Binary::SquaredErrorPartialA, x, target),
    by_b: |d, x, target| chain(d, Binary::SquaredErrorPartialA, target, x),
};

pub const BINARY_CROSS_ENTROPY: Operator = Operator {
    forward: Binary::LogisticLoss,
    by_a: |d, x, target| chain(d, Binary::LogisticLossPartialA, x, target),
    by_b: |d, x, _| binary(Binary::Mul, negated(x)?, &d),
};

pub const KL_TERM: Operator = Operator {
    forward: Binary::KlTerm,
    by_a: |d, _, target| binary(Binary::Mul, negated(target)?, &d),
    by_b: |d, x, target| chain(d, Binary::KlTermPartialB, x, target),
};
