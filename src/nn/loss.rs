//! How the losses of single tokens are totalled.

use crate::error::check_shape;
use crate::packed::{Groups, Sequences};
use crate::{Error, Result, Tensor, ops};

/// What a loss function returns: PyTorch's `reduction`. A loss over no tokens is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// The mean over all tokens, a scalar.
    Mean,
    /// The sum over all tokens, a scalar.
    Sum,
    /// Each token's loss, in the order of the data's rows. Those of a ragged batch can go straight into
    /// arithmetic with a batch of the same arrangement, such as one of weights.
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
        let losses = losses.reshape(&self.tokens)?;
        match &self.kind {
            Kind::Scalar(factor) => ops::total(&losses, *factor),
            Kind::Tokens => Ok(losses),
            Kind::Sequences(groups) => ops::segment_totals(&losses, groups.segments()),
        }
    }

    /// The gradient of each token's loss.
    pub fn backward(&self, d_total: &Tensor) -> Result<Tensor> {
        check_shape("loss: d_output", d_total.shape(), &self.shape())?;
        match &self.kind {
            Kind::Scalar(factor) => ops::spread_total(d_total, *factor, &self.tokens),
            Kind::Tokens => Ok(d_total.clone()),
            Kind::Sequences(groups) => {
                let rows = self.tokens[0];
                let (owners, places) =
                    (groups.segments().owners(), groups.segments().places_of_rows(rows));
                let d_rows = ops::gather(
                    d_total,
                    &places.iter().map(|&place| owners[place]).collect(),
                    0.0,
                )?;
                let mut column = vec![1; self.tokens.len()];
                column[0] = rows;
                ops::expand(&d_rows.reshape(&column)?, &self.tokens)
            }
        }
    }
}
