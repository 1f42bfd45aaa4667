//! One row for each id, forward and backward.

use super::EmbeddingConfig;
use crate::error::check_shape;
use crate::kernels::elementwise::dot;
use crate::kernels::rows::sum_rows;
use crate::kernels::{Mask, Mat, parallel};
use crate::packed::{Arrangement, Groups, Ids, NO_ROW, Offsets, check_ids};
use crate::param::{Gradient, Handle};
use crate::{Gradients, Recorded, Result, Rng, RowGradient, Tensor};

/// The rows that one pass uses, with its draw of the dropout mask.
#[derive(Clone, Debug)]
pub(crate) struct Picks {
    pub(super) config: EmbeddingConfig,
    pub(super) rows: Vec<usize>,
    mask: Option<Mask>,
    /// The shape of the ids, and then E.
    pub(crate) shape: Vec<usize>,
}

/// The picks that give a gradient, grouped by their row of the table.
pub(super) struct Uses {
    pub table_rows: Vec<usize>,
    /// Members are numbers of picks.
    pub picks: Groups,
    /// For each member, what dropout and frequency scaling multiply its gradient by.
    pub factors: Vec<f32>,
}

impl EmbeddingConfig {
    pub(super) fn rows_of<I: Ids + ?Sized>(&self, ids: &I) -> Result<Vec<usize>> {
        check_ids("embedding: id", ids, self.shape[0], |id| Some(id) == self.ignore_label)
    }

    pub(crate) fn pick<I: Ids + ?Sized>(
        &self,
        ids: &I,
        dropout: Option<&mut Rng>,
    ) -> Result<Picks> {
        self.check(&self.shape)?;
        let (rows, shape) = (self.rows_of(ids)?, [ids.id_shape(), vec![self.shape[1]]].concat());
        let mask =
            dropout.filter(|_| self.dropout > 0.0).map(|rng| Mask::new(rng.bits(), self.dropout));
        Ok(Picks { config: *self, rows, mask, shape })
    }

    pub(crate) fn lookup_train<I: Ids + ?Sized>(
        &self,
        table: &Tensor,
        ids: &I,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<Tensor, Picks>> {
        self.check(table.shape())?;
        let (picks, table) = (self.pick(ids, dropout)?, table.matrix(1)?);
        let output = picks
            .gather(table, |row| if picks.scales_any() { picks.factor(row, table) } else { 1.0 })?;
        Ok(Recorded { output, record: picks })
    }

    /// What `max_norm` multiplies a row by. The small term is PyTorch's.
    pub(super) fn shrinkage(&self, row: &[f32]) -> f32 {
        let Some(max_norm) = self.max_norm else { return 1.0 };
        let sizes = row.iter().map(|x| x.abs());
        let norm = match self.norm_type {
            2.0 => dot(row, row).sqrt(),
            f32::INFINITY => sizes.fold(0.0, f32::max),
            p => sizes.map(|x| f64::from(x).powf(p.into())).sum::<f64>().powf(f64::from(p).recip())
                as f32,
        };
        if norm > max_norm { max_norm / (norm + 1e-7) } else { 1.0 }
    }
}

impl Picks {
    fn kept(&self, row: usize) -> f32 {
        self.mask.map_or(1.0, |mask| mask.factor(row))
    }

    /// What the forward pass multiplies a row of the table by.
    pub(super) fn factor(&self, row: usize, table: Mat) -> f32 {
        self.kept(row) * self.config.shrinkage(table.row(row))
    }

    #[inline]
    pub(super) fn counts(&self, row: usize) -> bool {
        row != NO_ROW && Some(row) != self.config.padding_idx
    }

    pub(super) fn counted(&self, picks: &[usize]) -> impl Iterator<Item = usize> {
        picks.iter().copied().filter(|&pick| self.counts(self.rows[pick]))
    }

    pub(super) fn skips_any(&self) -> bool {
        self.config.padding_idx.is_some() || self.config.ignore_label.is_some()
    }

    pub(super) fn scales_any(&self) -> bool {
        self.mask.is_some() || self.config.max_norm.is_some()
    }

    fn gather(&self, table: Mat, factor: impl Fn(usize) -> f32 + Sync) -> Result<Tensor> {
        Tensor::build_matrix(&self.shape, self.shape.len() - 1, |out| {
            parallel::for_rows(out, |pick, out| match self.rows[pick] {
                NO_ROW => out.fill(0.0),
                row => sum_rows(out, table, &[row], Some(&[factor(row)])),
            })
        })
    }

    pub(super) fn uses(&self) -> Result<Uses> {
        // Both numbers fit in 32 bits, and sorting them as one is much faster than sorting by a key.
        let counted = self.rows.iter().enumerate().filter(|(_, row)| self.counts(**row));
        let mut pairs: Vec<_> =
            counted.map(|(pick, &row)| (row as u64) << 32 | pick as u64).collect();
        pairs.sort_unstable();
        let mut table_rows = Vec::new();
        let mut sizes = Vec::new();
        let mut factors = Vec::new();
        for same in pairs.chunk_by(|a, b| a >> 32 == b >> 32) {
            let row = (same[0] >> 32) as usize;
            let frequency = if self.config.scale_grad_by_freq { same.len() as f32 } else { 1.0 };
            table_rows.push(row);
            sizes.push(same.len());
            factors.resize(factors.len() + same.len(), self.kept(row) / frequency);
        }
        let members = pairs.iter().map(|&pair| pair as u32 as usize).collect();
        let picks = Groups::new(Offsets::from_lengths(&sizes)?, members, self.rows.len());
        Ok(Uses { table_rows, picks, factors })
    }

    /// The table's gradient. Repeated ids add in the order of the batch.
    pub fn backward(&self, d_output: &Tensor) -> Result<RowGradient> {
        check_shape("embedding: d_output", d_output.shape(), &self.shape)?;
        let uses = self.uses()?;
        let values = uses.picks.weighted_sums(d_output.features()?, &uses.factors)?;
        Ok(RowGradient::new(uses.table_rows, values))
    }

    /// The backward pass of [`Self::backward`], which is a lookup again.
    pub fn second_order(&self, d_table: &Tensor) -> Result<Tensor> {
        let uses = self.uses()?;
        let factor = |row| match uses.table_rows.binary_search(&row) {
            Ok(group) => uses.factors[uses.picks.offsets().range(group).start],
            Err(_) => 0.0,
        };
        self.gather(d_table.matrix(1)?, factor)
    }

    pub fn table_shape(&self) -> [usize; 2] {
        self.config.shape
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
        self.table.map_or(Ok(()), |id| gradients.add_by_id(id, Gradient::Rows(rows)))
    }
}
