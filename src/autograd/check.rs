//! Gradients checked against finite differences.

use super::{Tape, Var};
use crate::error::ensure;
use crate::{Module, Result, Rng};

/// Compares a model's gradients with central differences, as `torch.autograd.gradcheck`.
///
/// The arithmetic is f32, so the step is large. Keep the model small and its loss near 1, and keep
/// the inputs of a ReLU or a max further than the step from a tie.
///
/// ```
/// use packrnn::{Loss, Param, autograd::GradientCheck, ndarray::array};
///
/// GradientCheck::new().run(&mut Param::new(array![0.3, -1.0]), |tape, weight| {
///     let y = tape.tanh(weight)?;
///     tape.loss(&y, Loss::Sum)
/// })?;
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct GradientCheck {
    step: f32,
    tolerance: f32,
    elements: usize,
}

impl Default for GradientCheck {
    fn default() -> Self {
        Self { step: 5e-3, tolerance: 2e-3, elements: 64 }
    }
}

impl GradientCheck {
    /// A step of 0.005 and a tolerance of 0.002, on up to 64 elements of each parameter.
    pub fn new() -> Self {
        Self::default()
    }

    /// How far each element is moved either way.
    #[must_use]
    pub fn step(self, step: f32) -> Self {
        Self { step, ..self }
    }

    /// The difference that is allowed, as a fraction of the estimate's size or of 1 if that is more.
    #[must_use]
    pub fn tolerance(self, tolerance: f32) -> Self {
        Self { tolerance, ..self }
    }

    /// The most elements of one parameter that are checked. They are chosen at random, with a fixed
    /// seed.
    #[must_use]
    pub fn elements(self, elements: usize) -> Self {
        Self { elements, ..self }
    }

    /// Checks every parameter of `model` that is not frozen, and leaves it as it was. Dropout is on,
    /// with the same masks in each call of `loss`.
    ///
    /// # Errors
    /// For the first element that differs, with its name and both gradients.
    pub fn run<M: Module>(
        &self,
        model: &mut M,
        loss: impl Fn(&Tape, &M) -> Result<Var>,
    ) -> Result<()> {
        ensure(self.step > 0.0, "gradient check: step", "a positive number", self.step)?;
        let tape = Tape::training(&mut Rng::new(0));
        let value = loss(&tape, model)?;
        let gradients = tape.backward(&value)?;
        for index in 0..model.params_mut().len() {
            let (name, param) = model.params_mut().swap_remove(index);
            if param.is_frozen() {
                continue;
            }
            let (original, gradient) = (param.value().clone(), gradients.get(param)?);
            let mut elements: Vec<_> = (0..original.len()).collect();
            Rng::new(0).shuffle(&mut elements);
            for element in elements.into_iter().take(self.elements) {
                let mut moved = |by: f32| {
                    model.params_mut()[index].1.values_mut()?[element] += by;
                    let value = loss(&Tape::inference().with_dropout(&mut Rng::new(0)), model);
                    model.params_mut()[index].1.set_value(original.clone())?;
                    value?.item()
                };
                let estimate = (moved(self.step)? - moved(-self.step)?) / (2.0 * self.step);
                let found = match &gradient {
                    Some(all) => all.values()?[element],
                    None => 0.0,
                };
                let close = (found - estimate).abs() <= self.tolerance * estimate.abs().max(1.0);
                let argument = format_args!("the gradient of `{name}` at element {element}");
                ensure(
                    close,
                    argument,
                    format_args!("about {estimate}, by finite differences"),
                    found,
                )?;
            }
        }
        Ok(())
    }
}
