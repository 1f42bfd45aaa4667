//! How the losses of single tokens are totalled.

use crate::error::check_shape;
use crate::packed::{Groups, Sequences};
use crate::shape::fold;
use crate::{Error, Result, Tensor};

/// What a loss function returns: PyTorch's `reduction`. A loss over no tokens is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// The mean over all tokens, a scalar.
    Mean,
    /// The sum over all tokens, a scalar.
    Sum,
    /// Each token's loss, in the order of the data's rows.
    PerToken,
    /// `[B]`: each sequence's sum. If the input is not ragged, its first axis counts the sequences.
    PerSequence,
}

/// A [`Loss`] made ready for tokens of one shape.
#[derive(Clone, Debug)]
pub(crate) struct Total {
    tokens: Vec<usize>,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    /// The sum times a factor.
    Scalar(f64),
    Tokens,
    Sequences(Groups),
}

impl Total {
    /// `weight` is what a mean divides by.
    pub fn new(
        loss: Loss,
        tokens: &[usize],
        sequences: Option<&dyn Sequences>,
        weight: f64,
    ) -> Result<Self> {
        let kind = match (loss, sequences, tokens.first()) {
            (Loss::Mean, ..) => Kind::Scalar(if weight == 0.0 { 0.0 } else { weight.recip() }),
            (Loss::Sum, ..) => Kind::Scalar(1.0),
            (Loss::PerToken, ..) => Kind::Tokens,
            (Loss::PerSequence, _, None) => {
                return Err(Error::shape("a loss per sequence", "[B, ..]", tokens));
            }
            (Loss::PerSequence, None, Some(&batch)) => {
                Kind::Sequences(Groups::by_sizes(&vec![1; batch])?)
            }
            (Loss::PerSequence, Some(sequences), _) => {
                Kind::Sequences(Groups::of_sequences(sequences)?)
            }
        };
        Ok(Self { tokens: tokens.to_vec(), kind })
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.kind, Kind::Scalar(_))
    }

    fn shape(&self) -> Vec<usize> {
        match &self.kind {
            Kind::Scalar(_) => Vec::new(),
            Kind::Tokens => self.tokens.clone(),
            Kind::Sequences(groups) => vec![groups.count()],
        }
    }

    pub fn forward(&self, losses: &Tensor) -> Result<Tensor> {
        let sum = |values: &[f32]| values.iter().fold(0.0, |sum, &x| sum + f64::from(x));
        match &self.kind {
            Kind::Scalar(factor) => Ok(((sum(losses.values()?) * factor) as f32).into()),
            Kind::Tokens => losses.reshape(&self.tokens),
            Kind::Sequences(groups) => {
                let losses = losses.reshape(&self.tokens)?;
                let rows = losses.matrix(1)?;
                groups.fill(&self.shape(), |group, out| {
                    out[0] =
                        groups.members(group).iter().fold(0.0, |t, &row| t + sum(rows.row(row)))
                            as f32
                })
            }
        }
    }

    /// The gradient of each token's loss.
    pub fn backward(&self, d_total: &Tensor) -> Result<Tensor> {
        check_shape("loss: d_output", d_total.shape(), &self.shape())?;
        let d = d_total.values()?;
        Tensor::build(&self.tokens, |out| match &self.kind {
            Kind::Scalar(factor) => out.fill((f64::from(d[0]) * factor) as f32),
            Kind::Tokens => out.copy_from_slice(d),
            Kind::Sequences(groups) => {
                let width = fold(&self.tokens, 1).1;
                for (group, &d) in d.iter().enumerate() {
                    groups
                        .members(group)
                        .iter()
                        .for_each(|row| out[row * width..][..width].fill(d));
                }
            }
        })
    }
}
