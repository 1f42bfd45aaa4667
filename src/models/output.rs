//! The layer that gives each token its logit.

use super::stored::check_matrix;
use crate::{Embedding, LinearRef, Param, Result, Weights};

#[derive(Clone, Debug)]
pub(super) struct OutputLayer {
    /// None if it is tied to the embedding.
    pub weight: Option<Param>,
    pub bias: Param,
}

crate::impl_module!(OutputLayer { weight, bias });

impl OutputLayer {
    /// A layer to load `weights` into, where its weight is called `name`. `shape` is `[tokens, inputs]`.
    pub fn unloaded(weights: &Weights, name: &str, shape: [usize; 2], tied: bool) -> Result<Self> {
        let mut layer = Self { weight: None, bias: Param::unloaded(&shape[..1])? };
        if !tied {
            check_matrix(weights, name, shape)?;
            layer.weight = Some(Param::unloaded(&shape)?);
        }
        Ok(layer)
    }

    /// The layer, with the weight of `embedding` if it has none of its own.
    pub fn linear<'a>(&'a self, embedding: &'a Embedding) -> LinearRef<'a> {
        LinearRef::new(self.weight.as_ref().unwrap_or(embedding.weight()), Some(&self.bias))
    }
}
