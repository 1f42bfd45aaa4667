//! Softmax and cross-entropy, fused into one pass over each row of logits.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{Loss, Total};
use crate::error::{check_non_negative, check_probability, check_shape};
use crate::kernels::elementwise::{add_scaled, dot, sum};
use crate::kernels::softmax::{exponentiate, rescale};
use crate::kernels::{MatMut, parallel};
use crate::packed::{Form, Id, Ids, NO_ROW, Sequences, check_ids, check_same_rows};
use crate::{Error, Result, Tensor};

/// The options of PyTorch's `F.cross_entropy`. A bare [`Loss`] stands for none of them.
///
/// ```
/// use packrnn::{CrossEntropy, Loss};
///
/// let options = CrossEntropy::new(Loss::Mean).ignore_index(-100).label_smoothing(0.1);
/// ```
#[derive(Clone, Debug)]
pub struct CrossEntropy {
    loss: Loss,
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

    /// The share of each target that is spread evenly over all classes.
    #[must_use]
    pub fn label_smoothing(self, share: f32) -> Self {
        Self { label_smoothing: share, ..self }
    }
}

impl From<Loss> for CrossEntropy {
    fn from(loss: Loss) -> Self {
        Self::new(loss)
    }
}

/// Checked targets, with the options in the form that a row's pass needs.
#[derive(Debug)]
pub(crate) struct Targets {
    classes: Vec<usize>,
    weights: Option<Vec<f32>>,
    /// The share that stays with the target.
    kept: f32,
    /// What every class gets of each target, before its weight, and the sum of that over the classes.
    spread: (f32, f32),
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
        check_same_rows("cross_entropy", sequences, targets.form().sequences())?;
        check_shape(
            format_args!("cross_entropy: targets for logits {shape:?}"),
            &targets.id_shape(),
            tokens,
        )?;
        check_probability("label_smoothing", label_smoothing)?;
        if let Some(weights) = &weights {
            check_shape("class_weights", &[weights.len()], &[count])?;
            weights.iter().try_for_each(|&weight| check_non_negative("class_weights", weight))?;
        }
        let classes =
            check_ids("cross_entropy: target", targets, count, |id| Some(id) == ignore_index)?;
        let weight = |class: usize| weights.as_ref().map_or(1.0, |weights| weights[class]);
        let counted = classes.iter().filter(|&&class| class != NO_ROW);
        let counted = counted.map(|&class| f64::from(weight(class))).sum();
        let each = label_smoothing / count as f32;
        let all = weights
            .as_ref()
            .map_or(count as f64, |weights| weights.iter().copied().map(f64::from).sum());
        let spread = (each, each * all as f32);
        let total = Total::new(loss, tokens, sequences.or(targets.form().sequences()), counted)?;
        Ok(Self { classes, weights, kept: 1.0 - label_smoothing, spread, total })
    }

    /// The losses of the tokens from `first`, one for each row of `logits`. Given the gradient of
    /// every token's loss, the rows become their own gradients; otherwise they are spoilt.
    pub fn score(&self, first: usize, logits: MatMut, d_losses: Option<&[f32]>) -> Vec<f32> {
        let losses: Vec<_> = (0..logits.rows()).map(|_| AtomicU32::default()).collect();
        parallel::for_rows(logits, |row, logits| {
            let loss =
                self.score_row(self.classes[first + row], logits, d_losses.map(|d| d[first + row]));
            losses[row].store(loss.to_bits(), Ordering::Relaxed);
        });
        losses.into_iter().map(|bits| f32::from_bits(bits.into_inner())).collect()
    }

    fn score_row(&self, class: usize, row: &mut [f32], d_loss: Option<f32>) -> f32 {
        if class == NO_ROW {
            row.fill(0.0);
            return 0.0;
        }
        let on_target = self.kept * self.weights.as_ref().map_or(1.0, |weights| weights[class]);
        let logit = row[class];
        let (each, spread) = self.spread;
        let weights = self.weights.as_ref().filter(|_| each > 0.0);
        let spread_logits = (each > 0.0)
            .then(|| each * weights.map_or_else(|| sum(row), |weights| dot(row, weights)));
        let normaliser = exponentiate(row);
        if let Some(d) = d_loss {
            rescale(
                row,
                d * (on_target + spread) / normaliser.sum,
                if weights.is_some() { 0.0 } else { -d * each },
            );
            weights.inspect(|weights| add_scaled(row, -d * each, weights));
            row[class] -= d * on_target;
        }
        let smoothed =
            spread_logits.map_or(0.0, |logits| logits + spread * normaliser.log_probability(0.0));
        -on_target * normaliser.log_probability(logit) - smoothed
    }

    /// The loss of logits that are all there already.
    pub fn forward(&self, logits: &Tensor) -> Result<Tensor> {
        let losses = self.score(0, logits.clone().matrix_mut(logits.shape().len() - 1)?, None);
        self.total.forward(&ndarray::Array1::from(losses).into())
    }

    pub fn backward(&self, mut logits: Tensor, d_total: &Tensor) -> Result<Tensor> {
        let (d_losses, axis) = (self.total.backward(d_total)?, logits.shape().len() - 1);
        self.score(0, logits.matrix_mut(axis)?, Some(d_losses.values()?));
        Ok(logits)
    }
}
