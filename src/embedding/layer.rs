//! The layer that holds a table and looks up its rows.

use super::{EmbeddingConfig, LookupRecord};
use crate::indices::{Indices, NO_ROW};
use crate::packed::{Form, Ids, Like};
use crate::{Module, Param, Recorded, Result, Rng, Tensor, Weights, ops};

/// A table of vectors, as PyTorch's `nn.Embedding`. Its one parameter is `weight`, `[V, E]`.
///
/// ```
/// use packrnn::{Embedding, PackedSequence, Rng};
///
/// let embedding = Embedding::builder(100, 8).dropout(0.1).build(&mut Rng::new(1))?;
/// let ids = PackedSequence::from_slices([vec![7, 3], vec![42]])?;
/// assert_eq!(embedding.forward(&ids)?.data().shape(), [3, 8]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Embedding {
    weight: Param,
    config: EmbeddingConfig,
}

crate::impl_module!(Embedding { weight });

impl Embedding {
    /// Starts an embedding of `rows` vectors of `width` floats.
    pub fn builder(rows: usize, width: usize) -> EmbeddingConfig {
        EmbeddingConfig::new(rows, width)
    }

    /// An embedding with no options, of the size that `weights` have.
    ///
    /// # Errors
    /// As [`Module::load_weights`].
    pub fn from_weights(weights: &Weights) -> Result<Self> {
        let shape @ [rows, width] = weights.layer_matrix_shape("weight", |_| false)?;
        let mut layer = Self::builder(rows, width).build_from(Tensor::zeros(&shape)?)?;
        layer.load_weights(weights).map(|()| layer)
    }

    /// The table, `[V, E]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }

    /// The table, to change.
    pub fn weight_mut(&mut self) -> &mut Param {
        &mut self.weight
    }

    /// The sizes and options.
    pub fn config(&self) -> &EmbeddingConfig {
        &self.config
    }

    /// From ids, `[..]`, padded or ragged, to their rows, `[.., E]`. Dropout is off.
    ///
    /// # Errors
    /// If an id is outside the table, with its position.
    pub fn forward<I: Ids + ?Sized>(&self, ids: &I) -> Result<Like<I, Tensor>> {
        self.config.lookup(self.weight.value(), ids)
    }

    /// As [`Self::forward`], with a record for the backward pass, and dropout if given a generator.
    ///
    /// ```
    /// use packrnn::{Embedding, Gradients, Rng, Tensor, ndarray::{Array2, array}};
    ///
    /// let embedding = Embedding::builder(100, 8).build(&mut Rng::new(1))?;
    /// let pass = embedding.forward_train(&array![7, 42, 7], None)?;
    /// assert_eq!(pass.output.shape(), [3, 8]);
    ///
    /// let mut gradients = Gradients::new();
    /// pass.record.backward(&Tensor::from(Array2::ones((3, 8))), &mut gradients)?;
    /// // Only the two rows that were looked up have a gradient.
    /// assert_eq!(gradients.rows(embedding.weight())?.unwrap().values().shape(), [2, 8]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    pub fn forward_train<I: Ids + ?Sized>(
        &self,
        ids: &I,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<Like<I, Tensor>, LookupRecord>> {
        let Recorded { output, record } =
            self.config.lookup_train(self.weight.value(), ids, dropout)?;
        let record = LookupRecord { picks: record, table: self.weight.handle() };
        Ok(Recorded { output: ids.form().wrap(output), record })
    }

    /// Stores the rows of `ids` scaled down to the [`max_norm`](EmbeddingConfig::max_norm), which
    /// PyTorch does during every lookup.
    ///
    /// # Errors
    /// If an id is outside the table.
    pub fn renormalize<I: Ids + ?Sized>(&mut self, ids: &I) -> Result<()> {
        let mut rows = self.config.rows_of(ids)?;
        rows.sort_unstable();
        rows.dedup();
        rows.retain(|&row| row != NO_ROW);
        let Some(limit) = self.config.norm_limit() else { return Ok(()) };
        let rows = Indices::from(rows);
        let factors = ops::shrink_factors(self.weight.value(), &rows, limit)?;
        ops::scale_rows(self.weight.value_mut(), &rows, &factors)
    }
}

impl EmbeddingConfig {
    /// An embedding drawn from the standard normal distribution.
    ///
    /// # Errors
    /// If a size is zero or too large, or an option is out of range.
    pub fn build(self, rng: &mut Rng) -> Result<Embedding> {
        self.check(&self.shape())?;
        let is_padding = |element: usize| Some(element / self.width) == self.padding_idx;
        let draws = (0..).map(|element| if is_padding(element) { 0.0 } else { rng.normal() });
        self.build_from(Tensor::from_values(&self.shape(), draws)?)
    }

    /// An embedding with a pretrained `[V, E]` table. To keep it fixed, call [`Module::set_frozen`].
    ///
    /// # Errors
    /// If the table has another shape, or an option is out of range.
    pub fn build_from(self, table: impl Into<Tensor>) -> Result<Embedding> {
        let weight = Param::new(table);
        self.check(weight.shape())?;
        Ok(Embedding { weight, config: self })
    }
}
