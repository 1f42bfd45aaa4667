//! Arithmetic that reads as its equation.
//!
//! `+`, `-`, `*` and `/` on values build an [`Expression`], as do the functions here. Nothing is computed
//! or checked until [`Tape::eval`] records it. This is an LSTM's update:
//!
//! ```
//! use packrnn::autograd::expression::{sigmoid, tanh};
//! use packrnn::{Tape, ndarray::array};
//!
//! let tape = Tape::recording();
//! let [i, f, g, o] = tape.chunk(&array![[0.0, 0.0, 0.0, 0.0]], 1)?;
//! let c = tape.input(&array![[4.0]]);
//!
//! let c = tape.eval(sigmoid(&f) * &c + sigmoid(&i) * tanh(&g))?;
//! let h = tape.eval(sigmoid(&o) * tanh(&c))?;
//! assert_eq!(c.item()?, 2.0);
//! assert!((h.item()? - 0.482).abs() < 1e-3);
//! # Ok::<(), packrnn::Error>(())
//! ```

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

use super::derivatives::{self, Function, Operator};
use super::{Operand, Tape, Var};
use crate::packed::{Arrangement, Form, Join, Plain, Ragged, Sequences};
use crate::{Param, Result};

/// Element-wise arithmetic that is still to be done. Its result has the [`Form`] `F`.
#[derive(Clone, Debug)]
#[must_use = "an expression does nothing until `Tape::eval` gets it"]
pub struct Expression<F = Plain> {
    /// Each operation follows its operands.
    steps: Vec<Step>,
    form: F,
}

#[derive(Clone, Debug)]
enum Step {
    Value(Value),
    Function(Function),
    Operator(&'static str, Operator),
}

/// An operand, with its arrangement if it is ragged.
type Value = (Var, Option<Arc<dyn Sequences>>);

/// What an expression can be made of: another one, an `f32`, a [`Var`], a ragged batch of one, or a
/// reference to any [`Operand`].
pub trait Term {
    /// Whether it is ragged, and how.
    type Form: Form;

    #[doc(hidden)]
    fn into_expression(self) -> Expression<Self::Form>;
}

impl<F: Form> Term for Expression<F> {
    type Form = F;

    fn into_expression(self) -> Self {
        self
    }
}

impl<X: Operand> Term for &X {
    type Form = X::Form;

    fn into_expression(self) -> Expression<X::Form> {
        let value = (self.var(), self.form().sequences().map(Sequences::shared));
        Expression { steps: vec![Step::Value(value)], form: self.form().clone() }
    }
}

macro_rules! owned_terms {
    ($([$($generics:tt)*] $type:ty => $form:ty),*) => {$(
        impl<$($generics)*> Term for $type {
            type Form = $form;

            fn into_expression(self) -> Expression<$form> {
                (&self).into_expression()
            }
        }
    )*};
}
owned_terms!([] f32 => Plain, [] Var => Plain, [L: Arrangement] Ragged<Var, L> => L);

impl Tape {
    /// Computes and records an [expression](self). It broadcasts and checks as [`Self::add`] does.
    pub fn eval<F: Form>(&self, expression: Expression<F>) -> Result<F::Of<Var>> {
        Ok(expression.form.wrap(self.run_steps(expression.steps)?))
    }

    fn run_steps(&self, steps: Vec<Step>) -> Result<Var> {
        let mut values: Vec<Value> = Vec::new();
        let last = |values: &mut Vec<Value>| values.pop().expect("operands come first");
        for step in steps {
            let value = match step {
                Step::Value((x, rows)) => (self.take("eval", &x)?, rows),
                Step::Function(function) => {
                    let (x, rows) = last(&mut values);
                    (self.apply_function(function, &x)?, rows)
                }
                Step::Operator(name, operator) => {
                    let ((b, b_rows), (a, a_rows)) = (last(&mut values), last(&mut values));
                    let (a, b) = ((&a, a_rows.as_deref()), (&b, b_rows.as_deref()));
                    (self.apply_operator(name, operator, a, b)?, a_rows.or(b_rows))
                }
            };
            values.push(value);
        }
        Ok(last(&mut values).0)
    }
}

fn combine<A: Join<B>, B>(
    mut a: Expression<A>,
    b: Expression<B>,
    operator: Step,
) -> Expression<A::Form> {
    a.steps.extend(b.steps);
    a.steps.push(operator);
    Expression { form: a.form.join(&b.form).clone(), steps: a.steps }
}

/// One operator with `$type` on its left, and with an `f32` on its left and `$type` on its right.
macro_rules! operator {
    ($trait:ident, $method:ident, $operator:ident, [$($generics:tt)*] $type:ty => $form:ty) => {
        impl<B: Term, $($generics)*> $trait<B> for $type
        where
            $form: Join<B::Form>,
        {
            type Output = Expression<<$form as Join<B::Form>>::Form>;

            fn $method(self, other: B) -> Self::Output {
                let operator = Step::Operator(stringify!($method), derivatives::$operator);
                combine(self.into_expression(), other.into_expression(), operator)
            }
        }

        impl<$($generics)*> $trait<$type> for f32 {
            type Output = Expression<$form>;

            fn $method(self, other: $type) -> Self::Output {
                self.into_expression().$method(other)
            }
        }
    };
}

macro_rules! operators {
    ($([$($generics:tt)*] $type:ty => $form:ty),*) => {$(
        operator!(Add, add, ADD, [$($generics)*] $type => $form);
        operator!(Sub, sub, SUB, [$($generics)*] $type => $form);
        operator!(Mul, mul, MUL, [$($generics)*] $type => $form);
        operator!(Div, div, DIV, [$($generics)*] $type => $form);

        impl<$($generics)*> Neg for $type {
            type Output = Expression<$form>;

            fn neg(self) -> Self::Output {
                (-1f32).mul(self)
            }
        }
    )*};
}
operators!(
    [F: Form] Expression<F> => F,
    [] Var => Plain,
    [] &Var => Plain,
    [] &Param => Plain,
    [L: Arrangement] Ragged<Var, L> => L,
    [L: Arrangement] &Ragged<Var, L> => L
);

macro_rules! functions {
    ($($name:ident = $function:ident),*) => {$(
        #[doc = concat!("[`Tape::", stringify!($name), "`] within an expression.")]
        pub fn $name<X: Term>(x: X) -> Expression<X::Form> {
            let mut expression = x.into_expression();
            expression.steps.push(Step::Function(derivatives::$function));
            expression
        }
    )*};
}
functions!(
    abs = ABS,
    exp = EXP,
    gelu = GELU,
    log = LOG,
    log_sigmoid = LOG_SIGMOID,
    relu = RELU,
    sigmoid = SIGMOID,
    silu = SILU,
    softplus = SOFTPLUS,
    sqrt = SQRT,
    tanh = TANH
);
