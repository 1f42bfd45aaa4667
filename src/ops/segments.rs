//! Reductions over segments of rows. Each gives one row for each segment.

use super::views::location_of;
use crate::cpu::kernels::segments as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::Matrix;
use crate::cuda::kernels::segments as cuda;
use crate::device::{HOST, Location};
use crate::indices::{Indices, Segments};
use crate::primitives::{Extreme, Reduction};
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// For each element of a maximum or a minimum, the place of the row that it came from.
#[derive(Debug)]
pub enum Winners {
    OnHost(Vec<u32>),
    OnGpu(Matrix),
}

/// A reduction, with what its backward pass needs.
#[derive(Debug)]
pub struct Reduced {
    pub output: Tensor,
    input: Tensor,
    reduction: Reduction,
    winners: Option<Winners>,
}

fn result_for(location: Location, x: &Tensor, segments: Segments) -> Result<Tensor> {
    Tensor::unfilled(location, &with_axis(x.shape(), 0, segments.count()))
}

pub fn reduce(x: &Tensor, segments: Segments, reduction: Reduction) -> Result<Reduced> {
    let (output, winners) = if let Reduction::Max | Reduction::Min = reduction {
        let largest = reduction == Reduction::Max;
        let empty = if largest { -f32::INFINITY } else { f32::INFINITY };
        let (y, winners) = extremes(x, segments, None, Extreme { largest, empty })?;
        (y, Some(winners))
    } else {
        let mut y = result_for(x.location(), x, segments)?;
        match y.location() {
            HOST => {
                cpu::reduce(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, segments, reduction)
            }
            Some(gpu) => {
                cuda::reduce(&y.matrix_on(gpu, 1)?, &x.matrix_on(gpu, 1)?, segments, reduction)?
            }
        }
        (y, None)
    };
    Ok(Reduced { output, input: x.clone(), reduction, winners })
}

impl Reduced {
    /// The input's gradient. `segments` are those of the forward pass, and have no row in common.
    pub fn backward(&self, segments: Segments, d_output: &Tensor) -> Result<Tensor> {
        let Self { output, input, reduction, winners } = self;
        let mut d_input = Tensor::unfilled(output.location(), input.shape())?;
        match d_input.location() {
            HOST => {
                let winners = if let Some(Winners::OnHost(all)) = winners { &all[..] } else { &[] };
                let (x, y, d) = (input.matrix(1)?, output.matrix(1)?, d_output.matrix(1)?);
                let reduced = cpu::Reduced { reduction: *reduction, segments, x, y, winners };
                cpu::reduce_backward(Threads::all(), d_input.matrix_mut(1)?, reduced, d)?;
            }
            Some(gpu) => {
                let winners =
                    if let Some(Winners::OnGpu(all)) = winners { Some(all) } else { None };
                let (x, y) = (input.matrix_on(gpu, 1)?, output.matrix_on(gpu, 1)?);
                let reduced = cuda::Reduced { reduction: *reduction, segments, x, y, winners };
                let d = d_output.matrix_on(gpu, 1)?;
                cuda::reduce_backward(&d_input.matrix_on(gpu, 1)?, &reduced, &d)?;
            }
        }
        Ok(d_input)
    }
}

/// The sum of each segment's rows, each times the factor of its place.
pub fn weighted_sums(x: &Tensor, segments: Segments, factors: &Tensor) -> Result<Tensor> {
    let mut y = result_for(location_of([x, factors]), x, segments)?;
    match y.location() {
        HOST => {
            let factors = factors.values()?;
            cpu::weighted_sums(Threads::all(), y.matrix_mut(1)?, x.matrix(1)?, segments, factors);
        }
        Some(gpu) => {
            let (x, factors) = (x.matrix_on(gpu, 1)?, factors.array_on(gpu)?);
            cuda::weighted_sums(&y.matrix_on(gpu, 1)?, &x, segments, &factors)?;
        }
    }
    Ok(y)
}

/// As [`weighted_sums`], with the maximum in place of the sum. An empty segment gives zeros.
pub fn largest_of_segments(
    x: &Tensor,
    segments: Segments,
    factors: &Tensor,
) -> Result<(Tensor, Winners)> {
    extremes(x, segments, Some(factors), Extreme { largest: true, empty: 0.0 })
}

fn extremes(
    x: &Tensor,
    segments: Segments,
    factors: Option<&Tensor>,
    extreme: Extreme,
) -> Result<(Tensor, Winners)> {
    let mut y = result_for(x.location(), x, segments)?;
    let winners = match y.location() {
        HOST => {
            let (out, x, factors) =
                (y.values_mut()?, x.matrix(1)?, factors.map(Tensor::values).transpose()?);
            Winners::OnHost(cpu::extremes(Threads::all(), out, x, segments, factors, extreme)?)
        }
        Some(gpu) => {
            let (out, x) = (y.matrix_on(gpu, 1)?, x.matrix_on(gpu, 1)?);
            let factors = factors.map(|factors| factors.array_on(gpu)).transpose()?;
            Winners::OnGpu(cuda::extremes(&out, &x, segments, factors.as_ref(), extreme)?)
        }
    };
    Ok((y, winners))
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
        match self {
            Self::OnHost(winners) => {
                let (mut sums, factors) = (result_for(HOST, d, uses)?, factors.values()?);
                let (out, d) = (sums.matrix_mut(1)?, d.matrix(1)?);
                cpu::extremes_backward(Threads::all(), out, d, winners, uses, places, factors);
                Ok(sums)
            }
            Self::OnGpu(winners) => {
                let gpu = winners.gpu();
                let (sums, factors) = (result_for(Some(gpu), d, uses)?, factors.array_on(gpu)?);
                let (out, d) = (sums.matrix_on(gpu, 1)?, d.matrix_on(gpu, 1)?);
                cuda::extremes_backward(&out, &d, winners, uses, places, &factors)?;
                Ok(sums)
            }
        }
    }
}

/// `[segments]`: the sum of all the elements in each segment's rows, taken in f64.
pub fn segment_totals(x: &Tensor, segments: Segments) -> Result<Tensor> {
    let mut totals = Tensor::unfilled(x.location(), &[segments.count()])?;
    match totals.location() {
        HOST => cpu::totals(totals.values_mut()?, x.matrix(1)?, segments),
        Some(gpu) => cuda::totals(&totals.array_on(gpu)?, &x.matrix_on(gpu, 1)?, segments)?,
    }
    Ok(totals)
}
