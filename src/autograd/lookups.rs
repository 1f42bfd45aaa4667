//! Embeddings and bags on the tape.

use super::{Operand, Tape, Var};
use crate::embedding::{EmbeddingConfig, Picks};
use crate::packed::{Form, Ids, Like, Plain, check_paired_rows};
use crate::{Bags, Embedding, EmbeddingBag, Recorded, Reduction, Result, Rng, Tensor};

impl Tape {
    /// From ids, `[..]`, to their rows, `[.., E]`, with masked dropout if this tape has dropout on.
    ///
    /// A loop can call this at each step, with `[B]` ids. All such calls on one table and tape drop the
    /// same words, as one call on all the steps would.
    pub fn embed<I: Ids + ?Sized>(&self, embedding: &Embedding, ids: &I) -> Result<Like<I, Var>> {
        let (config, table) = (embedding.config(), embedding.weight());
        let is_step = ids.form().sequences().is_none() && ids.id_shape().len() == 1;
        let look_up = |rng: Option<&mut Rng>| config.lookup_train(table.value(), ids, rng);
        let looked_up = match self.masks().as_mut() {
            Some(masks) if is_step => masks.with_kept_rng(table.id(), |rng| look_up(Some(rng)))?,
            masks => look_up(masks.map(|masks| &mut masks.rng))?,
        };
        Ok(ids.form().wrap(self.record_lookup(&table.into(), looked_up)))
    }

    /// As [`Self::embed`], with any `[V, E]` value as the table: PyTorch's `F.embedding`. Every call
    /// draws its own mask.
    pub fn lookup<I: Ids + ?Sized>(
        &self,
        config: &EmbeddingConfig,
        table: &impl Operand<Form = Plain>,
        ids: &I,
    ) -> Result<Like<I, Var>> {
        let table = self.take("lookup", table)?;
        let looked_up = self.with_rng(|rng| config.lookup_train(&table.tensor, ids, rng))?;
        Ok(ids.form().wrap(self.record_lookup(&table, looked_up)))
    }

    fn record_lookup(&self, table: &Var, looked_up: Recorded<Tensor, Picks>) -> Var {
        let (Recorded { output, record }, source) = (looked_up, table.source);
        self.record(table.wants_gradient(), output, move |d, flow| {
            flow.add_rows(source, &record.table_shape(), || record.backward(&d))
        })
    }

    /// `[V, E]`: the gradient of a lookup's table, given that of its output, as an operation that can
    /// itself be differentiated. It is the second-order pass of Chainer's `embed_id`. Dropout is off.
    pub fn lookup_gradient<I: Ids + ?Sized>(
        &self,
        config: &EmbeddingConfig,
        ids: &I,
        d_output: &impl Operand,
    ) -> Result<Var> {
        check_paired_rows("lookup_gradient", ids.form().sequences(), d_output.form().sequences())?;
        let (input, picks) = (self.take("lookup_gradient", d_output)?, config.pick(ids, None)?);
        let output = picks.backward(&input.tensor)?.to_dense(&picks.table_shape())?;
        Ok(self.record_unary(&input, output, move |d| picks.second_order(&d)))
    }

    /// `[B, E]`: one pooled row for each bag. `per_sample_weights` have the shape of the ids, and need sum mode.
    pub fn embed_bags<I: Ids + ?Sized>(
        &self,
        layer: &EmbeddingBag,
        bags: &Bags<I>,
        per_sample_weights: Option<&Var>,
    ) -> Result<Var> {
        let embedding = layer.embedding();
        self.lookup_bags(
            embedding.config(),
            embedding.weight(),
            bags,
            layer.mode(),
            per_sample_weights,
        )
    }

    /// As [`Self::embed_bags`], with any `[V, E]` value as the table: PyTorch's `F.embedding_bag`.
    pub fn lookup_bags<I: Ids + ?Sized>(
        &self,
        config: &EmbeddingConfig,
        table: &impl Operand<Form = Plain>,
        bags: &Bags<I>,
        mode: Reduction,
        per_sample_weights: Option<&Var>,
    ) -> Result<Var> {
        let table = self.take("bags", table)?;
        let weights = per_sample_weights.map(|weights| self.take("bags", weights)).transpose()?;
        let values = weights.as_ref().map(|weights| weights.tensor.clone());
        let Recorded { output, record } =
            self.with_rng(|rng| config.bag_train(&table.tensor, bags, mode, values, rng))?;
        let weights = weights.filter(Var::wants_gradient).map(|weights| weights.source);
        let (source, shape) = (table.source, table.shape().to_vec());
        Ok(self.record(table.wants_gradient() || weights.is_some(), output, move |d, flow| {
            flow.add_rows(source, &shape, || record.table_gradient(&d))?;
            if let Some(weights) = weights
                && let Some(d_weights) = record.weights_gradient(&d)?
            {
                flow.add(weights, || Ok(d_weights))?;
            }
            Ok(())
        }))
    }
}
