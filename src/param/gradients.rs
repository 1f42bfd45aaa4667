//! The gradients of parameters.

use std::collections::{BTreeMap, BTreeSet};

use super::{Handle, Module, Param, distinct_params};
use crate::error::{check_shape, ensure};
use crate::ops::{self, Accumulator, Gradient, GradientSum, RowGradient, Weight};
use crate::primitives::{Binary, Unary};
use crate::{Result, Tensor};

/// The gradients from one or more backward passes.
///
/// An embedding's gradient is sparse: only the rows that were looked up are stored. The others count as
/// zero, so results are those of a dense gradient.
///
/// ```
/// use packrnn::{Linear, Loss, Optimizer, Rng, Tape, ndarray::array};
///
/// let mut layer = Linear::new(3, 2, &mut Rng::new(1))?;
/// let tape = Tape::recording();
/// let logits = tape.linear(&layer, &array![[1.0, 2.0, 3.0]])?;
/// let loss = tape.cross_entropy(&logits, &[1], Loss::Mean)?;
///
/// let mut gradients = tape.backward(&loss)?;
/// assert_eq!(gradients.get(layer.weight())?.unwrap().shape(), [2, 3]); // the weight's own shape
/// gradients.clip_norm(0.25)?;
/// assert!(gradients.norm()? < 0.251);
/// Optimizer::sgd(0.1).step(&mut layer, &gradients)?;
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gradients {
    by_id: BTreeMap<u64, Accumulator>,
    /// A factor on all of them, which the optimiser applies in its own pass over memory.
    factor: f32,
    /// The sums that have deferred small products. It is `Some` only during a tape's backward pass.
    deferred: Option<BTreeMap<u64, GradientSum>>,
    /// The gradients of the inputs of a tape, by tape and value.
    pub(crate) inputs: BTreeMap<(u64, usize), Tensor>,
}

impl Default for Gradients {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), factor: 1.0, deferred: None, inputs: BTreeMap::new() }
    }
}

impl Gradients {
    /// No gradients yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A parameter's gradient in its own shape, or `None` if none reached it.
    pub fn get(&self, param: &Param) -> Result<Option<Tensor>> {
        let own = self.stored(param)?;
        own.map(|gradient| gradient.scaled(self.factor)?.into_dense(param.shape())).transpose()
    }

    /// A parameter's gradient by row, or `None` unless lookups alone gave it one.
    pub fn rows(&self, param: &Param) -> Result<Option<RowGradient>> {
        let sparse = self.stored(param)?.filter(|own| matches!(own, Gradient::Rows(_)));
        Ok(match sparse.map(|own| own.scaled(self.factor)).transpose()? {
            Some(Gradient::Rows(rows)) => Some(rows),
            _ => None,
        })
    }

    /// The names of the parameters that are not frozen and yet got no gradient: usually a layer that
    /// the loss does not use.
    pub fn missing(&self, model: &(impl Module + ?Sized)) -> Vec<String> {
        let lacks = |param: &Param| !param.is_frozen() && !self.has(param.id());
        distinct_params(model).into_iter().filter(|(_, p)| lacks(p)).map(|(name, _)| name).collect()
    }

    /// The converse of [`Self::missing`]: a description of each gradient that belongs to no parameter
    /// of `model`. Usually that is a field left out of [`impl_module!`](crate::impl_module), which is
    /// then neither trained nor saved. Only a module knows names, so these give shapes, in the order
    /// in which the parameters were made.
    pub fn unexpected(&self, model: &(impl Module + ?Sized)) -> Vec<String> {
        let listed: BTreeSet<_> = model.params().iter().map(|(_, param)| param.id()).collect();
        let others = self.by_id.iter().filter(|(id, _)| !listed.contains(id));
        others.map(|(_, gradient)| gradient.describe()).collect()
    }

    /// Adds to a parameter's gradient, unless it is frozen.
    ///
    /// # Errors
    /// If the shapes differ.
    pub fn add(&mut self, param: &Param, gradient: Tensor) -> Result<()> {
        check_shape("a parameter's gradient", gradient.shape(), param.shape())?;
        if param.is_frozen() {
            Ok(())
        } else {
            self.add_by_id(param.id(), Gradient::Dense(gradient))
        }
    }

    /// Adds another pass's gradients, for accumulation over several batches.
    ///
    /// # Errors
    /// If a GPU is out of memory. These gradients are then incomplete, and should be dropped.
    pub fn accumulate(&mut self, mut other: Self) -> Result<()> {
        other.settle()?;
        self.inputs.extend(other.inputs);
        for (id, gradient) in other.by_id {
            self.add_by_id(id, gradient.into_sum()?)?;
        }
        Ok(())
    }

    /// Multiplies the parameters' gradients by `factor`.
    pub fn scale(&mut self, factor: f32) {
        self.factor *= factor;
    }

    /// The Euclidean norm of all the parameters' gradients together.
    pub fn norm(&self) -> Result<f32> {
        let all = self.by_id.values().map(Accumulator::sum).collect::<Result<Vec<_>>>()?;
        // Ids differ between processes, so it matters that their order does not decide the rounding.
        let squares = ops::sum_of_squares(all.iter().map(Gradient::stored).collect())?;
        Ok((squares.sqrt() * f64::from(self.factor.abs())) as f32)
    }

    /// Scales the gradients down to a [norm](Self::norm) of at most `max_norm`, as PyTorch's
    /// `clip_grad_norm_`. Returns the norm from before.
    ///
    /// # Errors
    /// Unless `max_norm` is positive.
    pub fn clip_norm(&mut self, max_norm: f32) -> Result<f32> {
        ensure(max_norm > 0.0, "max_norm", "a positive number", max_norm)?;
        let norm = self.norm()?;
        self.scale((max_norm / (norm + 1e-6)).min(1.0));
        Ok(norm)
    }

    /// A gradient as it is stored, still to be multiplied by [`Self::factor`].
    pub(crate) fn stored(&self, param: &Param) -> Result<Option<Gradient>> {
        self.by_id.get(&param.id()).map(Accumulator::sum).transpose()
    }

    pub(crate) fn has(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn factor(&self) -> f32 {
        self.factor
    }

    /// As [`Self::scale`], by a scalar that may be on a GPU. It is not downloaded.
    pub(crate) fn scale_by(&mut self, factor: &Tensor) -> Result<()> {
        self.map_stored(|values| ops::binary(Binary::Mul, values.clone(), factor))
    }

    pub(crate) fn add_by_id(&mut self, id: u64, gradient: Gradient) -> Result<()> {
        self.settle()?;
        let sum = match self.by_id.remove(&id) {
            Some(earlier) => earlier.plus(gradient)?,
            None => Accumulator::new(gradient),
        };
        self.by_id.insert(id, sum);
        Ok(())
    }

    fn remove(&mut self, id: u64) -> Result<Option<Gradient>> {
        self.by_id.remove(&id).map(Accumulator::into_sum).transpose()
    }

    /// Removes a gradient, to be changed in place and added again.
    pub(crate) fn take_dense(&mut self, id: u64, shape: &[usize]) -> Result<Option<Tensor>> {
        self.settle()?;
        self.remove(id)?.map(|gradient| gradient.into_dense(shape)).transpose()
    }

    /// Removes a gradient that is stored by row.
    pub(crate) fn take_rows(&mut self, id: u64) -> Result<Option<RowGradient>> {
        self.settle()?;
        Ok(match self.remove(id)? {
            Some(Gradient::Rows(rows)) => Some(rows),
            _ => None,
        })
    }

    /// Hands out a parameter's gradient for an operation to add to. It must be [returned](Self::take_back).
    pub(crate) fn lend(&mut self, handle: Handle, weight: &Weight) -> Result<GradientSum> {
        let Some(id) = handle else { return Ok(GradientSum::ignoring(weight)) };
        self.settle()?;
        let mut sum = match &mut self.deferred {
            Some(deferred) => {
                deferred.remove(&id).unwrap_or_else(|| GradientSum::deferring(weight))
            }
            None => GradientSum::new(weight),
        };
        sum.total = self.remove(id)?;
        Ok(sum)
    }

    pub(crate) fn take_back(&mut self, handle: Handle, mut sum: GradientSum) {
        let Some(id) = handle else { return };
        if let Some(total) = sum.total.take() {
            self.by_id.insert(id, Accumulator::new(total));
        }
        if let Some(deferred) = self.deferred.as_mut().filter(|_| sum.has_backlog()) {
            deferred.insert(id, sum);
        }
    }

    /// The gradients that `pass` gives. Each weight's small products are collected, and done as one.
    pub(crate) fn from_pass(pass: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let mut all = Self { deferred: Some(BTreeMap::new()), ..Self::new() };
        pass(&mut all)?;
        for (id, mut sum) in all.deferred.take().unwrap_or_default() {
            sum.total = all.remove(id)?;
            sum.add_deferred()?;
            all.take_back(Some(id), sum);
        }
        // Adding up the terms that still wait spares every reader that work.
        all.map_stored(|values| Ok(values.clone()))?;
        Ok(all)
    }

    /// Applies the pending factor.
    fn settle(&mut self) -> Result<()> {
        if self.factor != 1.0 {
            let scale = Unary::Scale(self.factor);
            self.map_stored(|values| ops::unary(scale, values))?;
            self.factor = 1.0;
        }
        Ok(())
    }

    /// Replaces every gradient's stored elements by `f` of them, or none if `f` fails.
    fn map_stored(&mut self, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
        let mapped = (self.by_id.iter())
            .map(|(&id, gradient)| Ok((id, Accumulator::new(gradient.sum()?.map(&f)?))));
        self.by_id = mapped.collect::<Result<_>>()?;
        Ok(())
    }
}
