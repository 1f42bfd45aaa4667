//! Element-wise operations, each with its derivative.

use ndarray::{ArrayRef, Dimension};

use super::broadcast::{common_shape, expand, sum_to};
use super::{Operand, Tape, Var};
use crate::error::check_shape;
use crate::kernels::elementwise::{Activation, activate};
use crate::kernels::parallel;
use crate::packed::{Either, Form, Join, Like};
use crate::{Result, Tensor};

/// From the result's gradient and both operands to the gradient of one of them, before any summing.
pub(super) type Partial = fn(Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// `d` times `slope` of each pair of elements.
pub(super) fn chain(
    d: Tensor,
    a: &Tensor,
    b: &Tensor,
    slope: impl Fn(f32, f32) -> f32 + Sync,
) -> Result<Tensor> {
    a.clone().zip(b, slope)?.zip(&d, |slope, d| slope * d)
}

pub(super) fn activated(activation: Activation, x: &Tensor) -> Result<Tensor> {
    let values = x.values()?;
    Tensor::build(x.shape(), |out| {
        parallel::for_chunks([out], |range, [out]| activate(activation, out, &values[range]))
    })
}

/// Arithmetic broadcasts as in NumPy and PyTorch. An `f32` is an operand too.
impl Tape {
    /// `a + b`.
    pub fn add<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &mut self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("add", a, b, |a, b| a + b, [|d, _, _| Ok(d), |d, _, _| Ok(d)])
    }

    /// `a - b`.
    pub fn sub<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &mut self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary("sub", a, b, |a, b| a - b, [|d, _, _| Ok(d), |d, _, _| d.map(|d| -d)])
    }

    /// `a * b`.
    pub fn mul<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &mut self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        self.binary(
            "mul",
            a,
            b,
            |a, b| a * b,
            [|d, _, b| d.zip(b, |d, b| d * b), |d, a, _| d.zip(a, |d, a| d * a)],
        )
    }

    /// `a / b`.
    pub fn div<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &mut self,
        a: &A,
        b: &B,
    ) -> Result<Either<A, B, Var>> {
        let partials: [Partial; 2] =
            [|d, _, b| d.zip(b, |d, b| d / b), |d, a, b| chain(d, a, b, |a, b| -(a / b) / b)];
        self.binary("div", a, b, |a, b| a / b, partials)
    }

    /// The hyperbolic tangent.
    pub fn tanh<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        self.by_output("tanh", x, |x| activated(Activation::Tanh, x), |d, y| d * (1.0 - y * y))
    }

    /// The logistic function.
    pub fn sigmoid<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        self.by_output(
            "sigmoid",
            x,
            |x| activated(Activation::Sigmoid, x),
            |d, y| d * y * (1.0 - y),
        )
    }

    /// `max(x, 0)`.
    pub fn relu<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        let relu = |x: &Tensor| x.map(|x| if x < 0.0 { 0.0 } else { x });
        self.by_output("relu", x, relu, |d, y| if y <= 0.0 { 0.0 } else { d })
    }

    /// `e` to the power `x`.
    pub fn exp<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        self.by_output("exp", x, |x| activated(Activation::Exp, x), |d, y| d * y)
    }

    /// The square root.
    pub fn sqrt<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        self.by_output("sqrt", x, |x| x.map(f32::sqrt), |d, y| d / (2.0 * y))
    }

    /// The natural logarithm.
    pub fn log<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        self.by_input("log", x, f32::ln, |d, x| d / x)
    }

    /// The absolute value.
    pub fn abs<X: Operand>(&mut self, x: &X) -> Result<Like<X, Var>> {
        self.by_input("abs", x, f32::abs, |d, x| if x == 0.0 { 0.0 } else { d * x.signum() })
    }

    /// `x` with `value` wherever `mask`, which broadcasts to its shape, is true.
    pub fn masked_fill<X: Operand, D: Dimension>(
        &mut self,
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
    fn by_output<X: Operand>(
        &mut self,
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
        &mut self,
        operation: &str,
        x: &X,
        f: impl Fn(f32) -> f32 + Sync,
        derivative: impl Fn(f32, f32) -> f32 + Send + Sync + 'static,
    ) -> Result<Like<X, Var>> {
        let input = self.take(operation, x)?;
        let (y, kept) = (input.tensor.map(f)?, input.tensor.clone());
        Ok(x.form().wrap(self.record_unary(&input, y, move |d| d.zip(&kept, derivative))))
    }

    fn binary<A: Operand<Form: Join<B::Form>>, B: Operand>(
        &mut self,
        operation: &str,
        a: &A,
        b: &B,
        f: impl Fn(f32, f32) -> f32 + Sync,
        partials: [Partial; 2],
    ) -> Result<Either<A, B, Var>> {
        Ok(a.form().join(b.form()).wrap(self.broadcast(operation, a, b, f, partials)?))
    }

    pub(super) fn broadcast(
        &mut self,
        operation: &str,
        a: &impl Operand,
        b: &impl Operand,
        f: impl Fn(f32, f32) -> f32 + Sync,
        partials: [Partial; 2],
    ) -> Result<Var> {
        let sides = [self.take(operation, a)?, self.take(operation, b)?];
        let shape = common_shape(operation, (a, sides[0].shape()), (b, sides[1].shape()))?;
        let (a, b) = (expand(&sides[0].tensor, &shape)?, expand(&sides[1].tensor, &shape)?);
        let output = a.clone().zip(&b, f)?;
        Ok(self.record(sides.iter().any(Var::wants_gradient), output, move |d, flow| {
            let add = |(side, partial): (&Var, Partial)| {
                flow.add(side.source, || sum_to(partial(d.clone(), &a, &b)?, side.shape()))
            };
            sides.iter().zip(partials).try_for_each(add)
        }))
    }
}
