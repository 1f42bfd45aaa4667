//! Reductions over groups of rows, forward and backward.

use serde::{Deserialize, Serialize};

use super::{Floats, Groups, NO_ROW, Plain, RowMap, Untracked};
use crate::error::check_shape;
use crate::kernels::elementwise::{combine, combine_where};
use crate::kernels::rows::{Picked, extreme_rows, sum_rows};
use crate::kernels::{Buffer, Mat, parallel};
use crate::shape::with_axis;
use crate::{Error, Recorded, Result, Tensor};

/// How the rows of a group become one, column by column. NaN in a group comes out as NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    /// The sum, in the rows' order. 0 for an empty group.
    Sum,
    /// The mean. 0 for an empty group.
    Mean,
    /// The largest; of equals, the first takes the gradient. -inf for an empty group.
    Max,
    /// The smallest; of equals, the first takes the gradient. +inf for an empty group.
    Min,
    /// The product, with exact gradients at zeros and negatives. 1 for an empty group.
    Product,
    /// `ln(sum(exp(x)))`, without overflow. -inf, with no gradient, if the group is empty or all -inf.
    LogSumExp,
    /// The first row. 0 for an empty group.
    First,
    /// The last row. 0 for an empty group.
    Last,
}

impl Groups {
    /// From `[N, ..]` to `[groups, ..]`.
    ///
    /// # Errors
    /// Unless `x` has the N rows that the groups were made for.
    pub fn reduce(&self, x: &impl Floats, reduction: Reduction) -> Result<Tensor> {
        Ok(self.reduce_train(x, reduction)?.output)
    }

    /// As [`Self::reduce`], with a record for the backward pass.
    pub fn reduce_train(
        &self,
        x: &impl Floats,
        reduction: Reduction,
    ) -> Result<Recorded<Tensor, ReduceRecord>> {
        let x = x.tensor();
        if x.shape().first() != Some(&self.source_rows()) {
            return Err(Error::shape("reduce", format!("[{}, ..]", self.source_rows()), x.shape()));
        }
        let (shape, source) = (with_axis(x.shape(), 0, self.count()), x.matrix(1)?);
        let mut winners = Winners::default();
        let output = match reduction {
            Reduction::Max | Reduction::Min => {
                let output;
                (output, winners) = self.extremes(source, None, reduction == Reduction::Max)?;
                output.reshape(&shape)?
            }
            _ => self.fill(&shape, |group, out| {
                reduce_group(reduction, out, source, self.members(group))
            })?,
        };
        let record =
            ReduceRecord { groups: self.clone(), reduction, x, output: output.clone(), winners };
        Ok(Recorded { output, record })
    }

    /// A tensor with one row for each group, filled in parallel.
    pub(crate) fn fill(
        &self,
        shape: &[usize],
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<Tensor> {
        Tensor::build_matrix(shape, 1, |out| {
            let cost = out.cols() * (1 + self.rows().len() / self.count().max(1));
            parallel::for_row_blocks(out, cost, |groups, mut block| {
                groups.enumerate().for_each(|(local, group)| fill(group, block.row(local)))
            })
        })
    }

    /// `[groups, cols]`: each group's sum of rows, each row times its place's factor.
    pub(crate) fn weighted_sums(&self, source: Mat, factors: &[f32]) -> Result<Tensor> {
        self.fill(&[self.count(), source.cols()], |group, out| {
            sum_rows(out, source, self.members(group), Some(&factors[self.offsets().range(group)]))
        })
    }

    /// `[groups, cols]`: each group's largest or smallest values, and where they came from.
    pub(crate) fn extremes(
        &self,
        source: Mat,
        factors: Option<&[f32]>,
        largest: bool,
    ) -> Result<(Tensor, Winners)> {
        let cols = source.cols();
        let both = self.fill(&[self.count(), 2 * cols], |group, out| {
            let (best, winners) = out.split_at_mut(cols);
            let places = self.offsets().range(group);
            let picked = Picked {
                source,
                rows: self.members(group),
                factors: factors.map(|all| &all[places.clone()]),
            };
            extreme_rows(largest, [best, winners], picked, places.start as u32);
        })?;
        Ok((both.slice(1, 0..cols)?, Winners(Some(both))))
    }
}

/// A place in [`Groups::rows`] as the bits of a float, so that it can lie in a float buffer.
fn tag(place: usize) -> f32 {
    f32::from_bits(place as u32)
}

/// For each group and column, the place of the row that gave the extreme.
#[derive(Debug, Default)]
pub(crate) struct Winners(Option<Tensor>);

impl Winners {
    /// The tags of the winners, for [`add_won`].
    pub fn tags(&self) -> Result<Mat<'_>> {
        let both = self.0.as_ref().map_or(Ok(Mat::new(&[], 0, 0)), |both| both.matrix(1))?;
        Ok(both.col_block(both.cols() / 2..both.cols()))
    }
}

/// `out += factor * d` in the columns that the row at `place` won.
pub(crate) fn add_won(out: &mut [f32], (factor, d): (f32, &[f32]), tags: &[f32], place: usize) {
    combine_where(out, d, tags, tag(place), |out, d| out + factor * d);
}

fn reduce_group(reduction: Reduction, out: &mut [f32], source: Mat, rows: &[usize]) {
    let fold = |out: &mut [f32], start: f32, f: fn(f32, f32) -> f32| {
        out.fill(start);
        rows.iter().for_each(|&row| combine(out, source.row(row), f));
    };
    match reduction {
        Reduction::Sum => sum_rows(out, source, rows, None),
        Reduction::Mean => {
            sum_rows(out, source, rows, None);
            out.iter_mut().for_each(|sum| *sum /= rows.len().max(1) as f32);
        }
        Reduction::First => sum_rows(out, source, &rows[..rows.len().min(1)], None),
        Reduction::Last => sum_rows(out, source, &rows[rows.len().saturating_sub(1)..], None),
        Reduction::Product => fold(out, 1.0, |product, x| product * x),
        Reduction::LogSumExp => {
            let mut shift = vec![0.0; out.len()];
            fold(&mut shift, f32::NEG_INFINITY, f32::max);
            shift.iter_mut().filter(|max| max.is_infinite()).for_each(|max| *max = 0.0);
            out.fill(0.0);
            for &row in rows {
                let terms = source.row(row).iter().zip(&shift).map(|(x, max)| (x - max).exp());
                out.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            combine(out, &shift, |sum, max| sum.ln() + max);
        }
        Reduction::Max | Reduction::Min => unreachable!("extremes also find their winners"),
    }
}

/// What [`Groups::reduce_train`] keeps for the backward pass.
#[derive(Debug)]
pub struct ReduceRecord {
    groups: Groups,
    reduction: Reduction,
    x: Tensor,
    output: Tensor,
    winners: Winners,
}

impl ReduceRecord {
    /// The gradient of the input from that of the output. Rows in no group get zero.
    ///
    /// # Errors
    /// Unless `d_output` has the output's shape.
    pub fn backward(self, d_output: &Tensor) -> Result<Tensor> {
        check_shape("reduce: d_output", d_output.shape(), self.output.shape())?;
        let groups = &self.groups;
        let mut places = vec![NO_ROW; groups.source_rows()];
        groups.rows().iter().enumerate().for_each(|(place, &row)| places[row] = place);
        let x = self.x.matrix(1)?;
        let y = self.output.matrix(1)?;
        let d = d_output.matrix(1)?;
        if self.reduction == Reduction::Product {
            let map = RowMap::new(&[groups.rows().len()], &[places.len()], places, Plain);
            return self.others_products(x, d)?.gather(&map, None)?.reshape(self.x.shape());
        }
        let (owners, tags) = (groups.offsets().owners(), self.winners.tags()?);
        // The output is rounded, so the shares that it gives are made to sum to 1 again.
        let soft = if self.reduction == Reduction::LogSumExp { x.cols() } else { 0 };
        let totals = groups.fill(&[groups.count(), soft], |group, out| {
            for (col, out) in out.iter_mut().enumerate() {
                *out = groups
                    .members(group)
                    .iter()
                    .map(|&row| (x.row(row)[col] - y.row(group)[col]).exp())
                    .sum();
            }
        })?;
        let totals = totals.matrix(1)?;
        let differentiate = |row: usize, out: &mut [f32]| {
            let place = places[row];
            let Some(&group) = owners.get(place) else { return out.fill(0.0) };
            let (range, d) = (groups.offsets().range(group), d.row(group));
            match self.reduction {
                Reduction::Mean => combine(out, d, |_, d| d / range.len() as f32),
                Reduction::Max | Reduction::Min => {
                    out.fill(0.0);
                    add_won(out, (1.0, d), tags.row(group), place);
                }
                Reduction::LogSumExp => {
                    for (col, (out, &y)) in out.iter_mut().zip(y.row(group)).enumerate() {
                        let share = (x.row(row)[col] - y).exp() / totals.row(group)[col];
                        *out = if y == f32::NEG_INFINITY { 0.0 } else { d[col] * share };
                    }
                }
                Reduction::First if place != range.start => out.fill(0.0),
                Reduction::Last if place != range.end - 1 => out.fill(0.0),
                _ => out.copy_from_slice(d),
            }
        };
        Tensor::build_matrix(self.x.shape(), 1, |out| parallel::for_rows(out, differentiate))
    }

    /// For each place, `d` times the rows before it in its group, times the rows after it.
    fn others_products(&self, x: Mat, d: Mat) -> Result<Tensor> {
        let (groups, mut running) = (&self.groups, Buffer::stale(x.cols()));
        Tensor::build_matrix(&[groups.rows().len(), x.cols()], 1, |mut out| {
            for group in 0..groups.count() {
                running.copy_from_slice(d.row(group));
                for place in groups.offsets().range(group) {
                    out.row(place).copy_from_slice(&running);
                    combine(&mut running, x.row(groups.rows()[place]), |a, b| a * b);
                }
                running.fill(1.0);
                for place in groups.offsets().range(group).rev() {
                    combine(out.row(place), &running, |a, b| a * b);
                    combine(&mut running, x.row(groups.rows()[place]), |a, b| a * b);
                }
            }
        })
    }
}
