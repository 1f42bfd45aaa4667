//! Tables of vectors: lookups, and bags that pool what they look up.
//!
//! V counts the rows of a table and E its columns. Gradients are always stored by row, so a backward
//! pass costs what the batch touches.

mod bag;
mod bag_layer;
mod lookup;

pub use bag::Bags;
pub use bag_layer::{BagRecord, EmbeddingBag};
pub use lookup::LookupRecord;

use crate::error::{check_positive, check_probability, check_shape, check_size, ensure};
use crate::packed::{Floats, Form, Id, Ids, Like, Plain};
use crate::{Module, Param, Recorded, Result, Rng, Tensor, Weights};

/// The sizes and options of an [`Embedding`]. With a table of your own it is also PyTorch's
/// `F.embedding` and `F.embedding_bag`: see [`Self::lookup`] and [`Self::lookup_bags`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EmbeddingConfig {
    shape: [usize; 2],
    padding_idx: Option<usize>,
    ignore_label: Option<i128>,
    max_norm: Option<f32>,
    norm_type: f32,
    scale_grad_by_freq: bool,
    dropout: f32,
}

impl EmbeddingConfig {
    /// A row that starts at zero, gets no gradient, and is left out of bags and their means.
    #[must_use]
    pub fn padding_idx(self, row: usize) -> Self {
        Self { padding_idx: Some(row), ..self }
    }

    /// An id that gives zeros and no gradient, as in Chainer. It may lie outside the table, like -1.
    #[must_use]
    pub fn ignore_label(self, id: impl Id) -> Self {
        Self { ignore_label: Some(id.widen()), ..self }
    }

    /// Looked-up rows with a greater norm are scaled down to this one; the gradient passes straight
    /// through. Unlike in PyTorch the table stays as it is: see [`Embedding::renormalize`].
    #[must_use]
    pub fn max_norm(self, max_norm: f32) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// The p of the norm for [`Self::max_norm`]: 2 unless set, and possibly infinite.
    #[must_use]
    pub fn norm_type(self, p: f32) -> Self {
        Self { norm_type: p, ..self }
    }

    /// Divides each row's gradient by the count of its id in the batch.
    #[must_use]
    pub fn scale_grad_by_freq(self, scale: bool) -> Self {
        Self { scale_grad_by_freq: scale, ..self }
    }

    /// Masked dropout in training: each row is dropped with probability `p` for a whole lookup, so
    /// all uses of a word vanish together, and kept rows scale by `1 / (1 - p)`.
    #[must_use]
    pub fn dropout(self, p: f32) -> Self {
        Self { dropout: p, ..self }
    }

    /// An embedding drawn from the standard normal distribution.
    ///
    /// # Errors
    /// If a size is zero or too large, or an option is out of range.
    pub fn build(self, rng: &mut Rng) -> Result<Embedding> {
        self.check(&self.shape)?;
        let table = Tensor::build_matrix(&self.shape, 1, |mut table| {
            for row in 0..self.shape[0] {
                let padding = Some(row) == self.padding_idx;
                table.row(row).fill_with(|| if padding { 0.0 } else { rng.normal() });
            }
        })?;
        self.build_from(table)
    }

    /// An embedding with a pretrained `[V, E]` table. To keep it fixed, call [`Module::set_frozen`].
    ///
    /// # Errors
    /// If the table has another shape, or an option is out of range.
    pub fn build_from(self, table: impl Into<Tensor>) -> Result<Embedding> {
        let weight = Param::new(table);
        self.check(weight.shape()).map(|()| Embedding { weight, config: self })
    }

    /// The rows of `table`, `[V, E]`, for ids of any shape: `[..]` to `[.., E]`.
    ///
    /// # Errors
    /// If an id is outside the table, with its position; or as [`Self::build_from`].
    pub fn lookup<I: Ids + ?Sized>(
        &self,
        table: &impl Floats<Form = Plain>,
        ids: &I,
    ) -> Result<Like<I, Tensor>> {
        Ok(ids.form().wrap(self.lookup_train(&table.tensor(), ids, None)?.output))
    }

    fn check(&self, table: &[usize]) -> Result<()> {
        let [rows, width] = self.shape;
        check_positive("embedding: rows", rows)?;
        check_positive("embedding: width", width)?;
        check_size("embedding", &self.shape)?;
        check_shape("embedding: table", table, &self.shape)?;
        let padding = self.padding_idx.unwrap_or(0);
        ensure(padding < rows, "padding_idx", format_args!("a row below {rows}"), padding)?;
        let max_norm = self.max_norm.unwrap_or(1.0);
        ensure(max_norm > 0.0, "max_norm", "a positive number", max_norm)?;
        ensure(self.norm_type > 0.0, "norm_type", "a positive number", self.norm_type)?;
        check_probability("embedding: dropout", self.dropout)
    }
}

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
        EmbeddingConfig {
            shape: [rows, width],
            padding_idx: None,
            ignore_label: None,
            max_norm: None,
            norm_type: 2.0,
            scale_grad_by_freq: false,
            dropout: 0.0,
        }
    }

    /// An embedding with no options, of the size that `weights` have.
    ///
    /// # Errors
    /// As [`Module::load_weights`].
    pub fn from_weights(weights: &Weights) -> Result<Self> {
        let shape @ [rows, width] = weights.matrix_shape("weight")?;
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
        let (table, width) = (self.weight.values_mut()?, self.config.shape[1]);
        for row in rows.into_iter().filter(|&row| row != crate::packed::NO_ROW) {
            let row = &mut table[row * width..][..width];
            let factor = self.config.shrinkage(row);
            row.iter_mut().for_each(|x| *x *= factor);
        }
        Ok(())
    }
}
