//! Layer normalisation.

use crate::error::{check_positive, ensure};
use crate::packed::{Floats, Form, Like};
use crate::shape::check_features;
use crate::{Error, Param, Result, Tensor, ops};

/// PyTorch's `nn.LayerNorm` over the last axis. Its parameters are `weight` and `bias`, each `[features]`.
/// [`Tape::layer_norm`](crate::Tape::layer_norm) trains it.
///
/// ```
/// use packrnn::{LayerNorm, ndarray::array};
///
/// let y = LayerNorm::new(2)?.forward(&array![[10.0, 30.0]])?;
/// assert_eq!(y.shape(), [1, 2]);
/// assert!((y.values()?[1] - 1.0).abs() < 1e-5);
/// # Ok::<(), packrnn::Error>(())
/// ```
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
        let (weight, bias) = (Param::filled(&[features], 1.0)?, Param::filled(&[features], 0.0)?);
        Ok(Self { weight, bias, epsilon: 1e-5 })
    }

    /// `[features]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }

    /// `[features]`.
    pub fn bias(&self) -> &Param {
        &self.bias
    }

    /// Normalises each line of `[.., features]`.
    ///
    /// # Errors
    /// If the last axis has another size, or epsilon is not positive.
    pub fn forward<X: Floats>(&self, x: &X) -> Result<Like<X, Tensor>> {
        Ok(x.form().wrap(self.apply(&x.tensor(), x.form().sequences().is_some())?))
    }

    pub(crate) fn apply(&self, x: &Tensor, is_ragged: bool) -> Result<Tensor> {
        let features = self.weight.shape()[0];
        if check_features("layer_norm: input", x.shape(), features)? == 0 && is_ragged {
            return Err(Error::shape(
                "layer_norm: ragged input",
                format!("[N, .., {features}]"),
                x.shape(),
            ));
        }
        self.check_epsilon()?;
        ops::layer_norm(x, self.weight.value(), self.bias.value(), self.epsilon)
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
