//! Layer normalisation.

use crate::device::HOST;
use crate::error::{check_positive, ensure};
use crate::{Param, Result, Tensor, ops};

/// The parameters of PyTorch's `nn.LayerNorm` over the last axis, for
/// [`Tape::layer_norm`](crate::Tape::layer_norm): `weight` and `bias`, each `[features]`.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    pub(crate) weight: Param,
    pub(crate) bias: Param,
    pub(crate) epsilon: f32,
}

crate::impl_module!(LayerNorm { weight, bias });

impl LayerNorm {
    /// A layer with weights of one, no shift, and an epsilon of 1e-5.
    ///
    /// # Errors
    /// If `features` is zero or too large.
    pub fn new(features: usize) -> Result<Self> {
        check_positive("layer_norm: features", features)?;
        let (zeros, ones) = (Tensor::zeros(&[features])?, ops::filled(HOST, &[features], 1.0)?);
        Ok(Self { weight: Param::new(ones), bias: Param::new(zeros), epsilon: 1e-5 })
    }

    /// `[features]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }

    /// `[features]`.
    pub fn bias(&self) -> &Param {
        &self.bias
    }

    pub(crate) fn check_epsilon(&self) -> Result<()> {
        ensure(self.epsilon > 0.0, "layer_norm: epsilon", "a positive number", self.epsilon)
    }

    /// The same layer with another number added to the variance.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }
}
