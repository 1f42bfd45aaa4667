//! The gradient of one parameter, whole or by row.

use super::copy::filled;
use super::elementwise::{binary, unary};
use super::rows::{add_to_rows, gather};
use crate::indices::{Indices, NO_ROW};
use crate::primitives::{Binary, Unary};
use crate::{Result, Tensor};

/// The gradient of a table, for just the rows that were used.
#[derive(Clone, Debug)]
pub struct RowGradient {
    pub(super) rows: Indices,
    values: Tensor,
}

impl RowGradient {
    pub(crate) fn new(rows: Indices, values: Tensor) -> Self {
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
        add_to_rows(table, &self.rows, &self.values)
    }

    pub(crate) fn to_dense(&self, shape: &[usize]) -> Result<Tensor> {
        let mut table = filled(self.values.location(), shape, 0.0)?;
        self.add_to(&mut table)?;
        Ok(table)
    }

    /// The values for `rows`, with zeros for those that this gradient lacks.
    pub(crate) fn values_for(&self, rows: &[usize]) -> Result<Tensor> {
        gather(&self.values, &places_in(&self.rows, rows), 0.0)
    }

    /// The terms are added in their order.
    fn plus(&self, terms: &[Self]) -> Result<Self> {
        let mut rows = self.rows().to_vec();
        rows.extend(terms.iter().flat_map(Self::rows));
        rows.sort_unstable();
        rows.dedup();
        let mut values = self.values_for(&rows)?;
        for term in terms {
            add_to_rows(&mut values, &places_in(&rows, &term.rows), &term.values)?;
        }
        Ok(Self { rows: rows.into(), values })
    }
}

/// Where each of `wanted` lies in `sorted`, or [`NO_ROW`].
fn places_in(sorted: &[usize], wanted: &[usize]) -> Indices {
    wanted.iter().map(|row| sorted.binary_search(row).unwrap_or(NO_ROW)).collect()
}

#[derive(Clone, Debug)]
pub enum Gradient {
    Dense(Tensor),
    Rows(RowGradient),
}

impl Gradient {
    /// The elements that are stored. All others are zero.
    pub fn stored(&self) -> &Tensor {
        match self {
            Self::Dense(values) | Self::Rows(RowGradient { values, .. }) => values,
        }
    }

    pub fn stored_mut(&mut self) -> &mut Tensor {
        match self {
            Self::Dense(values) | Self::Rows(RowGradient { values, .. }) => values,
        }
    }

    /// The gradient whose stored elements are `f` of this one's.
    pub fn map(&self, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let values = f(self.stored())?;
        Ok(match self {
            Self::Dense(_) => Self::Dense(values),
            Self::Rows(own) => Self::Rows(RowGradient::new(own.rows.clone(), values)),
        })
    }

    pub fn into_dense(self, shape: &[usize]) -> Result<Tensor> {
        match self {
            Self::Dense(values) => Ok(values),
            Self::Rows(rows) => rows.to_dense(shape),
        }
    }

    pub fn scaled(&self, factor: f32) -> Result<Self> {
        if factor == 1.0 {
            return Ok(self.clone());
        }
        self.map(|values| unary(Unary::Scale(factor), values))
    }

    /// This gradient, added to any `earlier` one.
    pub fn added_to(self, earlier: Option<Self>) -> Result<Self> {
        let Some(earlier) = earlier else { return Ok(self) };
        Ok(match (earlier, self) {
            (Self::Dense(a), Self::Dense(b)) => Self::Dense(binary(Binary::Add, a, &b)?),
            (Self::Rows(a), Self::Rows(b)) => Self::Rows(a.plus(&[b])?),
            (Self::Dense(mut table), Self::Rows(rows))
            | (Self::Rows(rows), Self::Dense(mut table)) => {
                rows.add_to(&mut table)?;
                Self::Dense(table)
            }
        })
    }
}

/// A gradient to which a loop may add a few rows at each of many steps.
///
/// Merging two gradients by row copies both. So small terms wait until they have as many rows as the
/// total has, which keeps the whole cost linear.
#[derive(Clone, Debug)]
pub struct Accumulator {
    total: Gradient,
    /// There are some only if the total is by row.
    waiting: Vec<RowGradient>,
    waiting_rows: usize,
}

impl Accumulator {
    pub fn new(total: Gradient) -> Self {
        Self { total, waiting: Vec::new(), waiting_rows: 0 }
    }

    pub fn plus(mut self, term: Gradient) -> Result<Self> {
        match (&self.total, term) {
            (Gradient::Rows(total), Gradient::Rows(term)) => {
                // An empty term counts too, so that the list cannot grow without end.
                self.waiting_rows += term.rows.len().max(1);
                self.waiting.push(term);
                if self.waiting_rows < total.rows.len() {
                    Ok(self)
                } else {
                    self.sum().map(Self::new)
                }
            }
            (_, term) => term.added_to(Some(self.into_sum()?)).map(Self::new),
        }
    }

    pub fn sum(&self) -> Result<Gradient> {
        match &self.total {
            Gradient::Rows(total) if !self.waiting.is_empty() => {
                total.plus(&self.waiting).map(Gradient::Rows)
            }
            total => Ok(total.clone()),
        }
    }

    /// As [`Self::sum`]. The result shares its elements with nothing here, so it can change in place.
    pub fn into_sum(self) -> Result<Gradient> {
        self.sum()
    }

    /// What can be said of the parameter that this is the gradient of.
    pub fn describe(&self) -> String {
        match &self.total {
            Gradient::Dense(values) => format!("a parameter of shape {:?}", values.shape()),
            Gradient::Rows(rows) => {
                format!("a table with rows of shape {:?}", &rows.values.shape()[1..])
            }
        }
    }
}
