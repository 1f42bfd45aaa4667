//! Cross-entropy: its options, and its checked targets.

use super::{Loss, Total};
use crate::error::{check_non_negative, check_probability, check_shape};
use crate::indices::NO_ROW;
use crate::packed::{Form, Id, Ids, Sequences, check_ids, check_paired_rows};
use crate::primitives::Labels;
use crate::{Error, Result, Tensor, ops};

/// The options of PyTorch's `F.cross_entropy`. If you need none of them, pass a plain [`Loss`] instead.
///
/// ```
/// use packrnn::{CrossEntropy, Loss};
///
/// let options = CrossEntropy::new(Loss::Mean).ignore_index(-100).label_smoothing(0.1);
/// ```
#[derive(Clone, Debug)]
pub struct CrossEntropy {
    pub(crate) loss: Loss,
    ignore_index: Option<i128>,
    class_weights: Option<Vec<f32>>,
    label_smoothing: f32,
}

impl CrossEntropy {
    /// Plain cross-entropy, totalled as `loss` says.
    pub fn new(loss: Loss) -> Self {
        Self { loss, ignore_index: None, class_weights: None, label_smoothing: 0.0 }
    }

    /// Tokens with this target have no loss and no gradient, and a mean does not count them.
    #[must_use]
    pub fn ignore_index(self, target: impl Id) -> Self {
        Self { ignore_index: Some(target.widen()), ..self }
    }

    /// One weight for each class. A mean divides by the sum of the targets' weights.
    #[must_use]
    pub fn class_weights(self, weights: &[f32]) -> Self {
        Self { class_weights: Some(weights.to_vec()), ..self }
    }

    /// The fraction of each target that is spread evenly over all classes.
    #[must_use]
    pub fn label_smoothing(self, fraction: f32) -> Self {
        Self { label_smoothing: fraction, ..self }
    }
}

impl From<Loss> for CrossEntropy {
    fn from(loss: Loss) -> Self {
        Self::new(loss)
    }
}

/// Checked targets, and how their losses are totalled.
#[derive(Debug)]
pub(crate) struct Targets {
    pub labels: Labels,
    pub total: Total,
}

impl Targets {
    /// For logits of `shape`, `[.., classes]`.
    pub fn new<T: Ids + ?Sized>(
        options: CrossEntropy,
        targets: &T,
        shape: &[usize],
        sequences: Option<&dyn Sequences>,
    ) -> Result<Self> {
        let CrossEntropy { loss, ignore_index, class_weights: weights, label_smoothing } = options;
        let Some((&count, tokens)) = shape.split_last() else {
            return Err(Error::shape("cross_entropy: logits", "[.., classes]", shape));
        };
        check_paired_rows("cross_entropy", sequences, targets.form().sequences())?;
        check_shape(
            format_args!("cross_entropy: targets for logits {shape:?}"),
            &targets.id_shape(),
            tokens,
        )?;
        check_probability("label_smoothing", label_smoothing)?;
        if let Some(weights) = &weights {
            check_shape("class_weights", &[weights.len()], &[count])?;
            for &weight in weights {
                check_non_negative("class_weights", weight)?;
            }
        }
        let classes =
            check_ids("cross_entropy: target", targets, count, |id| Some(id) == ignore_index)?;
        let weight = |class: usize| weights.as_ref().map_or(1.0, |weights| weights[class]);
        let counted = classes.iter().filter(|&&class| class != NO_ROW);
        let counted = counted.map(|&class| f64::from(weight(class))).sum();
        let total = Total::new(loss, tokens, sequences.or(targets.form().sequences()), counted)?;
        let all_weights: f64 = match &weights {
            Some(weights) => weights.iter().copied().map(f64::from).sum(),
            None => count as f64,
        };
        let spread_to_each = label_smoothing / count as f32;
        let labels = Labels {
            classes: classes.into(),
            class_weights: weights,
            own_fraction: 1.0 - label_smoothing,
            spread_to_each,
            spread_in_all: spread_to_each * all_weights as f32,
        };
        Ok(Self { labels, total })
    }

    /// The loss of logits that are all there already.
    pub fn forward(&self, logits: &Tensor) -> Result<Tensor> {
        self.total.forward(&ops::cross_entropy(logits, &self.labels)?)
    }

    pub fn backward(&self, logits: Tensor, d_total: &Tensor) -> Result<Tensor> {
        ops::cross_entropy_backward(logits, &self.labels, &self.total.backward(d_total)?)
    }
}
