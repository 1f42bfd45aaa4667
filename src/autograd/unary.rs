//! Element-wise functions of one operand.

use ndarray::{ArrayRef, Dimension};

use super::broadcast::common_shape;
use super::derivatives::{self, Function, Saved};
use super::{Operand, Tape, Var};
use crate::error::{check_shape, ensure};
use crate::packed::{Form, Like};
use crate::primitives::{Binary, Unary};
use crate::{Result, Tensor, ops};

impl Tape {
    /// The hyperbolic tangent.
    pub fn tanh<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("tanh", x, derivatives::TANH)
    }

    /// The logistic function.
    pub fn sigmoid<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("sigmoid", x, derivatives::SIGMOID)
    }

    /// `max(x, 0)`.
    pub fn relu<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("relu", x, derivatives::RELU)
    }

    /// `x`, or `slope * x` below zero. PyTorch's default slope is 0.01.
    pub fn leaky_relu<X: Operand>(&self, x: &X, slope: f32) -> Result<Like<X, Var>> {
        let function =
            Function::by_input(Unary::LeakyRelu(slope), Binary::LeakyReluBackward(slope));
        self.unary("leaky_relu", x, function)
    }

    /// `x` times the normal distribution's probability below `x`: PyTorch's default, exact GELU.
    pub fn gelu<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("gelu", x, derivatives::GELU)
    }

    /// `x * sigmoid(x)`.
    pub fn silu<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("silu", x, derivatives::SILU)
    }

    /// `log(1 + exp(x))`, without overflow.
    pub fn softplus<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("softplus", x, derivatives::SOFTPLUS)
    }

    /// `log(sigmoid(x))`, without underflow.
    pub fn log_sigmoid<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("log_sigmoid", x, derivatives::LOG_SIGMOID)
    }

    /// `-x`.
    pub fn neg<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        Ok(x.form().wrap(self.mul(&self.take("neg", x)?, &-1.0)?))
    }

    /// `e` to the power `x`.
    pub fn exp<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("exp", x, derivatives::EXP)
    }

    /// The square root.
    pub fn sqrt<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("sqrt", x, derivatives::SQRT)
    }

    /// The natural logarithm.
    pub fn log<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("log", x, derivatives::LOG)
    }

    /// The absolute value.
    pub fn abs<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.unary("abs", x, derivatives::ABS)
    }

    /// `x` to the power `exponent`.
    pub fn powf<X: Operand>(&self, x: &X, exponent: f32) -> Result<Like<X, Var>> {
        self.unary(
            "powf",
            x,
            Function::by_input(Unary::Power(exponent), Binary::PowerBackward(exponent)),
        )
    }

    /// `x` held between `low` and `high`, either of which may be infinite. Beyond them it has no gradient.
    ///
    /// # Errors
    /// Unless `low <= high`.
    pub fn clamp<X: Operand>(&self, x: &X, low: f32, high: f32) -> Result<Like<X, Var>> {
        ensure(low <= high, "clamp", "low <= high", format_args!("{low} and {high}"))?;
        let (forward, backward) = (Unary::Clamp { low, high }, Binary::ClampBackward { low, high });
        self.unary("clamp", x, Function::by_input(forward, backward))
    }

    /// `x` with `value` wherever `mask`, which broadcasts to its shape, is true.
    pub fn masked_fill<X: Operand, D: Dimension>(
        &self,
        x: &X,
        mask: &ArrayRef<bool, D>,
        value: f32,
    ) -> Result<Like<X, Var>> {
        let (input, mask) = (self.take("masked_fill", x)?, Tensor::from(mask.mapv(f32::from)));
        let shape =
            common_shape("masked_fill", x.form().sequences(), input.shape(), None, mask.shape())?;
        check_shape("masked_fill: mask", &shape, input.shape())?;
        let mask = mask.moved_to(input.tensor.location())?;
        let fill = move |x: Tensor, value| ops::binary(Binary::MaskedFill(value), x, &mask);
        let output = fill(input.tensor.clone(), value)?;
        Ok(x.form().wrap(self.record_unary(&input, output, move |d| fill(d, 0.0))))
    }

    fn unary<X: Operand>(
        &self,
        operation: &str,
        x: &X,
        function: Function,
    ) -> Result<Like<X, Var>> {
        Ok(x.form().wrap(self.apply_function(function, &self.take(operation, x)?)?))
    }

    pub(super) fn apply_function(&self, function: Function, x: &Var) -> Result<Var> {
        let y = ops::unary(function.forward, &x.tensor)?;
        let saved = match function.saved {
            Saved::Input => x.tensor.clone(),
            Saved::Output => y.clone(),
        };
        let y = self.record_unary(x, y, move |d| ops::binary(function.backward, d, &saved));
        Ok(Var { tokens: x.tokens.clone(), ..y })
    }
}
