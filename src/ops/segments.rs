//! Reductions over segments of rows. Each gives one row for each segment.

use crate::cpu::kernels::segments::{self as cpu, Extreme};
use crate::cpu::threads::Threads;
use crate::indices::{Indices, Segments};
use crate::primitives::Reduction;
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// For each element of a maximum or a minimum, the place of the row that it came from.
#[derive(Debug, Default)]
pub struct Winners(Vec<u32>);

/// A reduction, with what its backward pass needs.
#[derive(Debug)]
pub struct Reduced {
    pub output: Tensor,
    input: Tensor,
    reduction: Reduction,
    winners: Winners,
}

fn result_for(x: &Tensor, segments: Segments) -> Result<Tensor> {
    Tensor::unfilled(&with_axis(x.shape(), 0, segments.count()))
}

pub fn reduce(x: &Tensor, segments: Segments, reduction: Reduction) -> Result<Reduced> {
    let (output, winners) = match reduction {
        Reduction::Max => {
            extremes(x, segments, Extreme { largest: true, factors: None, empty: -f32::INFINITY })?
        }
        Reduction::Min => {
            extremes(x, segments, Extreme { largest: false, factors: None, empty: f32::INFINITY })?
        }
        _ => {
            let mut y = result_for(x, segments)?;
            cpu::reduce(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, segments, reduction);
            (y, Winners::default())
        }
    };
    Ok(Reduced { output, input: x.clone(), reduction, winners })
}

impl Reduced {
    /// The input's gradient. `segments` are those of the forward pass, and have no row in common.
    pub fn backward(&self, segments: Segments, d_output: &Tensor) -> Result<Tensor> {
        let reduced = cpu::Reduced {
            reduction: self.reduction,
            segments,
            x: self.input.matrix(1)?,
            y: self.output.matrix(1)?,
            winners: &self.winners.0,
        };
        let mut d_input = Tensor::unfilled(self.input.shape())?;
        cpu::reduce_backward(Threads::all(), d_input.matrix_mut(1)?, reduced, d_output.matrix(1)?);
        Ok(d_input)
    }
}

/// The sum of each segment's rows, each times the factor of its place.
pub fn weighted_sums(x: &Tensor, segments: Segments, factors: &Tensor) -> Result<Tensor> {
    let (mut y, factors) = (result_for(x, segments)?, factors.values()?);
    cpu::weighted_sums(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, segments, factors);
    Ok(y)
}

/// As [`weighted_sums`], with the maximum in place of the sum. An empty segment gives zeros.
pub fn largest_of_segments(
    x: &Tensor,
    segments: Segments,
    factors: &Tensor,
) -> Result<(Tensor, Winners)> {
    extremes(x, segments, Extreme { largest: true, factors: Some(factors.values()?), empty: 0.0 })
}

fn extremes(x: &Tensor, segments: Segments, extreme: Extreme) -> Result<(Tensor, Winners)> {
    let mut y = result_for(x, segments)?;
    let winners = cpu::extremes(Threads::all(), y.values_mut()?, x.matrix(1)?, segments, extreme);
    Ok((y, Winners(winners)))
}

impl Winners {
    /// The backward pass of a maximum over segments. It is [`weighted_sums`] of the result's gradient
    /// `d`, except that a use of a row counts only in the columns where that use was the maximum.
    /// `places` gives each use's place in the forward pass, which is how the winners are recorded.
    pub fn weighted_sums(
        &self,
        d: &Tensor,
        uses: Segments,
        factors: &Tensor,
        places: &Indices,
    ) -> Result<Tensor> {
        let (mut sums, factors) = (result_for(d, uses)?, factors.values()?);
        let (out, d) = (sums.matrix_mut(1)?, d.matrix(1)?);
        cpu::extremes_backward(Threads::all(), out, d, &self.0, uses, places, factors);
        Ok(sums)
    }
}

/// `[segments]`: the sum of all the elements in each segment's rows, taken in f64.
pub fn segment_totals(x: &Tensor, segments: Segments) -> Result<Tensor> {
    let mut totals = Tensor::unfilled(&[segments.count()])?;
    cpu::totals(totals.values_mut()?, x.matrix(1)?, segments);
    Ok(totals)
}
