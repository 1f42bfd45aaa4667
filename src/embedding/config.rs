//! The sizes and options of an embedding.

use crate::error::{check_positive, check_probability, check_shape, check_size, ensure};
use crate::packed::{Floats, Form, Id, Ids, Like, Plain};
use crate::primitives::NormLimit;
use crate::{Result, Tensor};

/// The sizes and options of an [`Embedding`](super::Embedding). With a table of your own it is also PyTorch's
/// `F.embedding` and `F.embedding_bag`: see [`Self::lookup`] and [`Self::lookup_bags`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EmbeddingConfig {
    /// V, the count of rows.
    pub(super) rows: usize,
    /// E, the floats in each row.
    pub(super) width: usize,
    pub(super) padding_idx: Option<usize>,
    pub(super) ignore_label: Option<i128>,
    max_norm: Option<f32>,
    norm_type: f32,
    pub(super) scale_grad_by_freq: bool,
    pub(super) dropout: f32,
}

impl EmbeddingConfig {
    pub(super) fn new(rows: usize, width: usize) -> Self {
        Self {
            rows,
            width,
            padding_idx: None,
            ignore_label: None,
            max_norm: None,
            norm_type: 2.0,
            scale_grad_by_freq: false,
            dropout: 0.0,
        }
    }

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
    /// through. Unlike in PyTorch the table stays as it is: see [`Embedding::renormalize`](super::Embedding::renormalize).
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

    /// That of the table.
    pub(crate) fn shape(&self) -> [usize; 2] {
        [self.rows, self.width]
    }

    pub(crate) fn norm_limit(&self) -> Option<NormLimit> {
        Some(NormLimit { max_norm: self.max_norm?, p: self.norm_type })
    }

    pub(super) fn check(&self, table: &[usize]) -> Result<()> {
        let Self { rows, width, .. } = *self;
        check_positive("embedding: rows", rows)?;
        check_positive("embedding: width", width)?;
        check_size("embedding", &self.shape())?;
        check_shape("embedding: table", table, &self.shape())?;
        let padding = self.padding_idx.unwrap_or(0);
        ensure(padding < rows, "padding_idx", format_args!("a row below {rows}"), padding)?;
        let max_norm = self.max_norm.unwrap_or(1.0);
        ensure(max_norm > 0.0, "max_norm", "a positive number", max_norm)?;
        ensure(self.norm_type > 0.0, "norm_type", "a positive number", self.norm_type)?;
        check_probability("embedding: dropout", self.dropout)
    }
}
