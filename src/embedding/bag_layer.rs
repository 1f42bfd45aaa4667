//! The layer that holds a table and pools its rows.

use super::bag::Pooled;
use super::{Bags, Embedding};
use crate::ops::Gradient;
use crate::packed::Ids;
use crate::param::Handle;
use crate::{Gradients, Module, Param, Recorded, Reduction, Result, Rng, Tensor};

/// An [`Embedding`] that pools, as PyTorch's `nn.EmbeddingBag`. All the embedding's options apply.
///
/// ```
/// use packrnn::{Bags, Embedding, EmbeddingBag, Offsets, Reduction, ndarray::array};
///
/// let table = Embedding::builder(3, 1).build_from(array![[1.0], [2.0], [6.0]])?;
/// let bag = EmbeddingBag::new(table, Reduction::Mean)?;
/// let offsets = Offsets::from_starts(&[0, 2, 2], 3)?;
/// assert_eq!(bag.forward(&Bags::with_offsets(&[0, 1, 2], &offsets)?, None)?.values()?, [1.5, 0.0, 6.0]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct EmbeddingBag {
    embedding: Embedding,
    mode: Reduction,
}

impl Module for EmbeddingBag {
    fn params(&self) -> Vec<(String, &Param)> {
        self.embedding.params()
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        self.embedding.params_mut()
    }
}

impl EmbeddingBag {
    /// Pools the rows of `embedding` by `mode`.
    ///
    /// # Errors
    /// Unless the mode is sum, mean or max.
    pub fn new(embedding: Embedding, mode: Reduction) -> Result<Self> {
        super::bag::check_mode(mode).map(|()| Self { embedding, mode })
    }

    /// The table and its options.
    pub fn embedding(&self) -> &Embedding {
        &self.embedding
    }

    /// The table and its options, to change.
    pub fn embedding_mut(&mut self) -> &mut Embedding {
        &mut self.embedding
    }

    /// How rows are pooled.
    pub fn mode(&self) -> Reduction {
        self.mode
    }

    /// `[B, E]`: one row for each bag, and zeros for an empty one. Dropout is off.
    /// `per_sample_weights` have the shape of the ids.
    ///
    /// # Errors
    /// If an id is outside the table, with its position, or there are weights and the mode is not sum.
    pub fn forward<I: Ids + ?Sized>(
        &self,
        bags: &Bags<I>,
        per_sample_weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        Ok(self.forward_train(bags, per_sample_weights, None)?.output)
    }

    /// As [`Self::forward`], with a record for the backward pass, and dropout if given a generator.
    pub fn forward_train<I: Ids + ?Sized>(
        &self,
        bags: &Bags<I>,
        per_sample_weights: Option<&Tensor>,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<Tensor, BagRecord>> {
        let (weight, config) = (self.embedding.weight(), self.embedding.config());
        let Recorded { output, record } = config.bag_train(
            weight.value(),
            bags,
            self.mode,
            per_sample_weights.cloned(),
            dropout,
        )?;
        Ok(Recorded { output, record: BagRecord { pooled: record, table: weight.handle() } })
    }
}

/// What [`EmbeddingBag::forward_train`] keeps for the backward pass.
#[derive(Debug)]
pub struct BagRecord {
    pooled: Pooled,
    table: Handle,
}

impl BagRecord {
    /// Adds the gradient of the rows that were used to `gradients`. Returns that of the per-sample
    /// weights, if there were any.
    ///
    /// # Errors
    /// Unless `d_output` is `[B, E]`.
    pub fn backward(self, d_output: &Tensor, gradients: &mut Gradients) -> Result<Option<Tensor>> {
        let rows = self.pooled.table_gradient(d_output)?;
        if let Some(id) = self.table {
            gradients.add_by_id(id, Gradient::Rows(rows))?;
        }
        self.pooled.weights_gradient(d_output)
    }
}
