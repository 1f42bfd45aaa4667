//! One row for each id, forward and backward.

use super::EmbeddingConfig;
use crate::error::{check_shape, check_size};
use crate::indices::{Indices, NO_ROW};
use crate::mask::Mask;
use crate::ops::{self, Gradient};
use crate::packed::{Groups, Id, Ids, check_ids, check_ids_into};
use crate::param::Handle;
use crate::primitives::Binary;
use crate::{Gradients, Recorded, Result, Rng, RowGradient, Tensor};

/// The rows that one pass uses, with its draw of the dropout mask. A *pick* is one id's position
/// among them.
#[derive(Clone, Debug)]
pub(crate) struct Picks {
    config: EmbeddingConfig,
    pub(super) rows: Indices,
    mask: Option<Mask>,
    pub(super) id_shape: Vec<usize>,
}

/// The picks that give a gradient, grouped by their row of the table.
pub(super) struct Uses {
    pub table_rows: Indices,
    /// Members are numbers of picks.
    pub picks: Groups,
    /// For each member, what dropout and frequency scaling multiply its gradient by.
    pub factors: Vec<f32>,
}

impl EmbeddingConfig {
    pub(super) fn rows_of<I: Ids + ?Sized>(&self, ids: &I) -> Result<Vec<usize>> {
        check_ids("embedding: id", ids, self.rows, |id| Some(id) == self.ignore_label)
    }

    /// As [`Self::rows_of`], into a list that is used again.
    pub(crate) fn rows_into(&self, ids: &[impl Id], rows: &mut Vec<usize>) -> Result<()> {
        check_ids_into("embedding: id", ids, self.rows, |id| Some(id) == self.ignore_label, rows)
    }

    pub(crate) fn pick<I: Ids + ?Sized>(
        &self,
        ids: &I,
        dropout: Option<&mut Rng>,
    ) -> Result<Picks> {
        self.check(&self.shape())?;
        let rows = self.rows_of(ids)?.into();
        let mask =
            dropout.filter(|_| self.dropout > 0.0).map(|rng| Mask::new(rng.bits(), self.dropout));
        Ok(Picks { config: *self, rows, mask, id_shape: ids.id_shape() })
    }

    pub(crate) fn lookup_train<I: Ids + ?Sized>(
        &self,
        table: &Tensor,
        ids: &I,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<Tensor, Picks>> {
        self.check(table.shape())?;
        let picks = self.pick(ids, dropout)?;
        let output = picks.gather(table, picks.row_factors(table, &picks.rows)?)?;
        Ok(Recorded { output, record: picks })
    }
}

impl Picks {
    fn dropout_factor(&self, row: usize) -> f32 {
        self.mask.map_or(1.0, |mask| mask.factor(row))
    }

    /// What dropout and `max_norm` multiply each of these rows of the table by, if either is on.
    pub(super) fn row_factors(&self, table: &Tensor, rows: &Indices) -> Result<Option<Tensor>> {
        let masked =
            |mask: Mask| Tensor::from_list(rows.iter().map(|&row| mask.factor(row)).collect());
        let dropout = self.mask.map(masked);
        let Some(limit) = self.config.norm_limit() else { return Ok(dropout) };
        times(ops::shrink_factors(table, rows, limit)?, dropout).map(Some)
    }

    /// Whether a row counts in a bag, and gets a gradient.
    #[inline]
    pub(super) fn counts(&self, row: usize) -> bool {
        row != NO_ROW && Some(row) != self.config.padding_idx
    }

    fn output_shape(&self) -> Vec<usize> {
        [&self.id_shape[..], &[self.config.width]].concat()
    }

    /// Each pick's row of `table`, times its factor.
    fn gather(&self, table: &Tensor, factors: Option<Tensor>) -> Result<Tensor> {
        let shape = self.output_shape();
        check_size("a result", &shape)?;
        let rows = match factors {
            Some(factors) => ops::gather_scaled(table, &self.rows, &factors)?,
            None => ops::gather(table, &self.rows, 0.0)?,
        };
        rows.reshape(&shape)
    }

    pub(super) fn uses(&self) -> Result<Uses> {
        let counted = self.rows.iter().map(|&row| if self.counts(row) { row } else { NO_ROW });
        let (table_rows, picks) = Groups::by_used_owner(counted)?;
        let mut factors = Vec::new();
        for (&row, &count) in table_rows.iter().zip(picks.offsets().lengths()) {
            let frequency = if self.config.scale_grad_by_freq { count as f32 } else { 1.0 };
            factors.resize(factors.len() + count, self.dropout_factor(row) / frequency);
        }
        Ok(Uses { table_rows, picks, factors })
    }

    /// The table's gradient. Repeated ids add in the order of the batch.
    pub fn backward(&self, d_output: &Tensor) -> Result<RowGradient> {
        check_shape("embedding: d_output", d_output.shape(), &self.output_shape())?;
        let (uses, d_rows) =
            (self.uses()?, d_output.reshape(&[self.rows.len(), self.config.width])?);
        let factors = Tensor::from_list(uses.factors);
        let values = ops::weighted_sums(&d_rows, uses.picks.segments(), &factors)?;
        Ok(RowGradient::new(uses.table_rows, values))
    }

    /// The backward pass of [`Self::backward`], which is a lookup again.
    pub fn second_order(&self, d_table: &Tensor) -> Result<Tensor> {
        let (uses, mut factors) = (self.uses()?, vec![0.0; self.rows.len()]);
        for (&pick, factor) in uses.picks.rows().iter().zip(uses.factors) {
            factors[pick] = factor;
        }
        self.gather(d_table, Some(Tensor::from_list(factors)))
    }

    pub fn table_shape(&self) -> [usize; 2] {
        self.config.shape()
    }
}

/// `x` times the factors, if there are any.
pub(super) fn times(x: Tensor, factors: Option<Tensor>) -> Result<Tensor> {
    match factors {
        Some(factors) => ops::binary(Binary::Mul, x, &factors),
        None => Ok(x),
    }
}

/// What [`Embedding::forward_train`](super::Embedding::forward_train) keeps for the backward pass.
#[derive(Debug)]
pub struct LookupRecord {
    pub(super) picks: Picks,
    pub(super) table: Handle,
}

impl LookupRecord {
    /// Adds the gradient of the rows that were used to `gradients`.
    ///
    /// # Errors
    /// Unless `d_output` has the shape of the output's data.
    pub fn backward(self, d_output: &Tensor, gradients: &mut Gradients) -> Result<()> {
        let rows = self.picks.backward(d_output)?;
        if let Some(id) = self.table {
            gradients.add_by_id(id, Gradient::Rows(rows))?;
        }
        Ok(())
    }
}
