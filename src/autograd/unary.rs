//! Element-wise functions of one operand, each with its derivative.

use ndarray::{ArrayRef, Dimension};

use super::broadcast::{common_shape, expand};
use super::{Operand, Tape, Var};
use crate::error::{check_shape, ensure};
use crate::kernels::elementwise::{Activation, activate};
use crate::kernels::parallel;
use crate::packed::{Form, Like};
use crate::{Result, Tensor};

pub(super) fn activated(activation: Activation, x: &Tensor) -> Result<Tensor> {
    let values = x.values()?;
    Tensor::build(x.shape(), |out| {
        parallel::for_chunks([out], |range, [out]| activate(activation, out, &values[range]))
    })
}

impl Tape {
    /// The hyperbolic tangent.
    pub fn tanh<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.by_output("tanh", x, |x| activated(Activation::Tanh, x), |d, y| d * (1.0 - y * y))
    }

    /// The logistic function.
    pub fn sigmoid<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.by_output(
            "sigmoid",
            x,
            |x| activated(Activation::Sigmoid, x),
            |d, y| d * y * (1.0 - y),
        )
    }

    /// `max(x, 0)`.
    pub fn relu<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        let relu = |x: &Tensor| x.map(|x| if x < 0.0 { 0.0 } else { x });
        self.by_output("relu", x, relu, |d, y| if y <= 0.0 { 0.0 } else { d })
    }

    /// `e` to the power `x`.
    pub fn exp<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.by_output("exp", x, |x| activated(Activation::Exp, x), |d, y| d * y)
    }

    /// The square root.
    pub fn sqrt<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.by_output("sqrt", x, |x| x.map(f32::sqrt), |d, y| d / (2.0 * y))
    }

    /// The natural logarithm.
    pub fn log<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.by_input("log", x, f32::ln, |d, x| d / x)
    }

    /// The absolute value.
    pub fn abs<X: Operand>(&self, x: &X) -> Result<Like<X, Var>> {
        self.by_input("abs", x, f32::abs, |d, x| if x == 0.0 { 0.0 } else { d * x.signum() })
    }

    /// `x` to the power `exponent`.
    pub fn powf<X: Operand>(&self, x: &X, exponent: f32) -> Result<Like<X, Var>> {
        let derivative = move |d, x: f32| {
            if exponent == 0.0 { 0.0 } else { d * exponent * x.powf(exponent - 1.0) }
        };
        self.by_input("powf", x, |x| x.powf(exponent), derivative)
    }

    /// `x` held between `low` and `high`, either of which may be infinite. Beyond them it has no gradient.
    ///
    /// # Errors
    /// Unless `low <= high`.
    pub fn clamp<X: Operand>(&self, x: &X, low: f32, high: f32) -> Result<Like<X, Var>> {
        ensure(low <= high, "clamp", "low <= high", format_args!("{low} and {high}"))?;
        let derivative = move |d, x| if (low..=high).contains(&x) { d } else { 0.0 };
        self.by_input("clamp", x, |x| x.clamp(low, high), derivative)
    }

    /// `x` with `value` wherever `mask`, which broadcasts to its shape, is true.
    pub fn masked_fill<X: Operand, D: Dimension>(
        &self,
        x: &X,
        mask: &ArrayRef<bool, D>,
        value: f32,
    ) -> Result<Like<X, Var>> {
        let (input, mask) = (self.take("masked_fill", x)?, Tensor::from(mask.mapv(f32::from)));
        let shape = common_shape("masked_fill", (x, input.shape()), (&mask, mask.shape()))?;
        check_shape("masked_fill: mask", &shape, input.shape())?;
        let mask = expand(&mask, &shape)?;
        let fill =
            move |x: Tensor, value| x.zip(&mask, |x, masked| if masked == 0.0 { x } else { value });
        let output = fill(input.tensor.clone(), value)?;
        Ok(x.form().wrap(self.record_unary(&input, output, move |d| fill(d, 0.0))))
    }

    /// A function whose `derivative` takes the output's gradient and the output.
    pub(super) fn by_output<X: Operand>(
        &self,
        operation: &str,
        x: &X,
        f: impl FnOnce(&Tensor) -> Result<Tensor>,
        derivative: impl Fn(f32, f32) -> f32 + Send + Sync + 'static,
    ) -> Result<Like<X, Var>> {
        let input = self.take(operation, x)?;
        let y = f(&input.tensor)?;
        Ok(x.form().wrap(self.record_unary(&input, y.clone(), move |d| d.zip(&y, derivative))))
    }

    /// A function whose `derivative` takes the output's gradient and the input.
    fn by_input<X: Operand>(
        &self,
        operation: &str,
        x: &X,
        f: impl Fn(f32) -> f32 + Sync,
        derivative: impl Fn(f32, f32) -> f32 + Send + Sync + 'static,
    ) -> Result<Like<X, Var>> {
        let input = self.take(operation, x)?;
        let (y, kept) = (input.tensor.map(f)?, input.tensor.clone());
        Ok(x.form().wrap(self.record_unary(&input, y, move |d| d.zip(&kept, derivative))))
    }
}
