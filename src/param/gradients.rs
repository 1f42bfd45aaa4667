//! The gradients of parameters.

use std::collections::BTreeMap;

use super::staging::Staged;
use super::{Module, Param, distinct_params};
use crate::error::{check_shape, ensure};
use crate::kernels::elementwise::{add_scaled, par_sum_of_squares};
use crate::kernels::parallel;
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// The gradient of a table, for just the rows that were used.
#[derive(Clone, Debug)]
pub struct RowGradient {
    rows: Vec<usize>,
    values: Tensor,
}

impl RowGradient {
    pub(crate) fn new(rows: Vec<usize>, values: Tensor) -> Self {
        Self { rows, values }
    }

    /// The rows' numbers, rising.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// `[rows, ..]`.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    pub(crate) fn add_to(&self, table: &mut Tensor) -> Result<()> {
        let (mut table, values) = (table.matrix_mut(1)?, self.values.matrix(1)?);
        for (index, &row) in self.rows.iter().enumerate() {
            add_scaled(table.row(row), 1.0, values.row(index));
        }
        Ok(())
    }

    pub(crate) fn to_dense(&self, shape: &[usize]) -> Result<Tensor> {
        let mut table = Tensor::zeros(shape)?;
        self.add_to(&mut table).map(|()| table)
    }

    fn merge(&self, other: &Self) -> Result<Self> {
        let mut rows = [self.rows.as_slice(), &other.rows].concat();
        rows.sort();
        rows.dedup();
        let sides = [(&self.rows, self.values.matrix(1)?), (&other.rows, other.values.matrix(1)?)];
        let values =
            Tensor::build_matrix(&with_axis(self.values.shape(), 0, rows.len()), 1, |out| {
                parallel::for_rows(out, |index, out| {
                    out.fill(0.0);
                    for (own, values) in sides {
                        if let Ok(at) = own.binary_search(&rows[index]) {
                            add_scaled(out, 1.0, values.row(at));
                        }
                    }
                })
            })?;
        Ok(Self { rows, values })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Gradient {
    Dense(Tensor),
    Rows(RowGradient),
}

impl Gradient {
    pub fn stored(&self) -> &Tensor {
        match self {
            Self::Dense(values) | Self::Rows(RowGradient { values, .. }) => values,
        }
    }

    pub fn to_dense(&self, shape: &[usize]) -> Result<Tensor> {
        match self {
            Self::Dense(values) => Ok(values.clone()),
            Self::Rows(rows) => rows.to_dense(shape),
        }
    }

    fn scaled(&self, factor: f32) -> Result<Self> {
        if factor == 1.0 {
            return Ok(self.clone());
        }
        let values = self.stored().map(|g| g * factor)?;
        Ok(match self {
            Self::Dense(_) => Self::Dense(values),
            Self::Rows(own) => Self::Rows(RowGradient::new(own.rows.clone(), values)),
        })
    }

    fn plus(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => Self::Dense(a.zip(&b, |a, b| a + b)?),
            (Self::Rows(a), Self::Rows(b)) => Self::Rows(a.merge(&b)?),
            (Self::Dense(mut table), Self::Rows(rows))
            | (Self::Rows(rows), Self::Dense(mut table)) => {
                rows.add_to(&mut table)?;
                Self::Dense(table)
            }
        })
    }
}

/// The gradients from one or more backward passes.
///
/// An embedding's gradient is stored by row, which changes no result: absent rows are zero.
#[derive(Clone, Debug)]
pub struct Gradients {
    pub(super) by_id: BTreeMap<u64, Gradient>,
    /// A factor on all of them, which the optimiser applies in its own pass over memory.
    factor: f32,
    /// Small products that wait to be done as one. Only a tape's backward pass has any.
    pub(super) staged: Option<BTreeMap<(u64, usize), Staged>>,
    /// Those of the inputs of a tape, by tape and value.
    pub(crate) inputs: BTreeMap<(u64, usize), Tensor>,
}

impl Default for Gradients {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), factor: 1.0, staged: None, inputs: BTreeMap::new() }
    }
}

impl Gradients {
    /// No gradients yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A parameter's gradient in its own shape, or `None` if none reached it.
    pub fn get(&self, param: &Param) -> Result<Option<Tensor>> {
        let own = self.by_id.get(&param.id);
        own.map(|gradient| gradient.scaled(self.factor)?.to_dense(param.shape())).transpose()
    }

    /// A parameter's gradient by row, or `None` unless lookups alone gave it one.
    pub fn rows(&self, param: &Param) -> Result<Option<RowGradient>> {
        let sparse = self.by_id.get(&param.id).filter(|own| matches!(own, Gradient::Rows(_)));
        Ok(match sparse.map(|own| own.scaled(self.factor)).transpose()? {
            Some(Gradient::Rows(rows)) => Some(rows),
            _ => None,
        })
    }

    /// The names of the parameters that are not frozen and yet got no gradient: usually a layer that
    /// the loss does not use.
    pub fn missing(&self, model: &(impl Module + ?Sized)) -> Vec<String> {
        let lacks = |param: &Param| !param.frozen && !self.by_id.contains_key(&param.id);
        distinct_params(model).into_iter().filter(|(_, p)| lacks(p)).map(|(name, _)| name).collect()
    }

    /// Adds to a parameter's gradient, unless it is frozen.
    ///
    /// # Errors
    /// If the shapes differ.
    pub fn add(&mut self, param: &Param, gradient: Tensor) -> Result<()> {
        check_shape("a parameter's gradient", gradient.shape(), param.shape())?;
        if param.frozen { Ok(()) } else { self.add_by_id(param.id, Gradient::Dense(gradient)) }
    }

    /// Adds another pass's gradients, for accumulation over several batches.
    pub fn accumulate(&mut self, mut other: Self) -> Result<()> {
        other.settle()?;
        self.inputs.append(&mut other.inputs);
        other.by_id.into_iter().try_for_each(|(id, gradient)| self.add_by_id(id, gradient))
    }

    /// Multiplies the parameters' gradients by `factor`.
    pub fn scale(&mut self, factor: f32) {
        self.factor *= factor;
    }

    /// The Euclidean norm of all the parameters' gradients together.
    pub fn norm(&self) -> Result<f32> {
        let squares = |own: &Gradient| own.stored().values().map(par_sum_of_squares);
        let mut sums = self.by_id.values().map(squares).collect::<Result<Vec<_>>>()?;
        // Ids differ between processes, so their order must not decide the rounding.
        sums.sort_by(f64::total_cmp);
        Ok((sums.iter().sum::<f64>().sqrt() * f64::from(self.factor.abs())) as f32)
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
    pub(crate) fn stored(&self, param: &Param) -> Option<&Gradient> {
        self.by_id.get(&param.id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn factor(&self) -> f32 {
        self.factor
    }

    pub(crate) fn add_by_id(&mut self, id: u64, gradient: Gradient) -> Result<()> {
        self.settle()?;
        let sum = match self.by_id.remove(&id) {
            Some(earlier) => earlier.plus(gradient)?,
            None => gradient,
        };
        self.by_id.insert(id, sum);
        Ok(())
    }

    /// Removes a gradient, to be changed in place and added again.
    pub(crate) fn take_dense(&mut self, id: u64, shape: &[usize]) -> Result<Option<Tensor>> {
        self.settle()?;
        self.by_id.remove(&id).map(|gradient| gradient.to_dense(shape)).transpose()
    }

    /// Removes a gradient that is stored by row.
    pub(crate) fn take_rows(&mut self, id: u64) -> Result<Option<RowGradient>> {
        self.settle()?;
        Ok(match self.by_id.remove(&id) {
            Some(Gradient::Rows(rows)) => Some(rows),
            _ => None,
        })
    }

    /// Applies the pending factor.
    fn settle(&mut self) -> Result<()> {
        if self.factor != 1.0 {
            for gradient in self.by_id.values_mut() {
                *gradient = gradient.scaled(self.factor)?;
            }
            self.factor = 1.0;
        }
        Ok(())
    }
}
