//! A parameter's gradient while backward passes add to it.
//!
//! A step-by-step loop gives a weight's gradient as many small products, each of which would pass
//! over the whole gradient. So they can be deferred, and done together as one.

use std::ops::Range;

use ndarray::{Dimension, IxDyn};

use super::gradient::Gradient;
use super::weight::Weight;
use crate::cpu::kernels::copy::concatenate_columns;
use crate::cpu::kernels::sums::add_rows;
use crate::cpu::matmul::{Format, Start, outer_product};
use crate::cpu::memory::{LINE, Mat};
use crate::cpu::threads::Threads;
use crate::{Result, Tensor};

/// Fewer rows than this do not repay a pass over the weight's gradient.
const FEW_ROWS: usize = 192;
/// Rows that are collected before their product is done.
const BACKLOG_ROWS: usize = 1024;

#[derive(Clone, Debug)]
pub struct GradientSum {
    /// All that has been added, except the backlogs.
    pub total: Option<Gradient>,
    shape: IxDyn,
    format: Format,
    mode: Mode,
    backlogs: Vec<Backlog>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Ignore,
    AddAtOnce,
    DeferSmallProducts,
}

/// The operands of small products that go to the same rows of a gradient.
#[derive(Clone, Debug)]
struct Backlog {
    gradient_rows: Range<usize>,
    /// Each of the first `filled` rows has a row of `d`, and then a row of `x`.
    operands: Tensor,
    filled: usize,
}

impl GradientSum {
    pub fn new(weight: &Weight) -> Self {
        let (shape, format) = (IxDyn(weight.value().shape()), weight.device().cpu_format());
        Self { total: None, shape, format, mode: Mode::AddAtOnce, backlogs: Vec::new() }
    }

    /// A sum for a frozen parameter, which stays empty.
    pub fn ignoring(weight: &Weight) -> Self {
        Self { mode: Mode::Ignore, ..Self::new(weight) }
    }

    /// A sum that defers small products, and is complete only after [`Self::add_deferred`].
    pub fn deferring(weight: &Weight) -> Self {
        Self { mode: Mode::DeferSmallProducts, ..Self::new(weight) }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlogs.is_empty()
    }

    /// Does the products that were deferred.
    pub fn add_deferred(&mut self) -> Result<()> {
        for backlog in std::mem::take(&mut self.backlogs) {
            self.add_backlog(Threads::all(), &backlog)?;
        }
        Ok(())
    }

    #[cfg(feature = "cuda-unpinned")]
    pub(super) fn shape(&self) -> &[usize] {
        self.shape.slice()
    }

    #[cfg(feature = "cuda-unpinned")]
    pub(super) fn add(&mut self, term: Tensor) -> Result<()> {
        if self.mode != Mode::Ignore {
            self.total = Some(Gradient::Dense(term).added_to(self.total.take())?);
        }
        Ok(())
    }

    /// Adds the sum of `d`'s rows to a vector's gradient, from its element `first`.
    pub(super) fn add_row_sums(&mut self, first: usize, d: Mat) -> Result<()> {
        if let Some(sums) = self.elements(first..first + d.cols())? {
            add_rows(sums, d);
        }
        Ok(())
    }

    /// Adds `transpose(d) * x` to a weight's gradient from `first_row`, and the sum of `d`'s rows to
    /// the same part of its bias's. `d` is the gradient of the product's outputs, and `x` its inputs.
    pub(super) fn add_product(
        &mut self,
        threads: Threads,
        first_row: usize,
        d: Mat,
        x: Mat,
        bias: Option<&mut Self>,
    ) -> Result<()> {
        let rows = first_row..first_row + d.cols();
        let is_deferred = self.mode == Mode::DeferSmallProducts && d.rows() < FEW_ROWS;
        if self.mode == Mode::Ignore || is_deferred {
            if let Some(bias) = bias {
                bias.add_row_sums(first_row, d)?;
            }
            return if is_deferred { self.defer(threads, rows, d, x) } else { Ok(()) };
        }
        let bias_sums = match bias {
            Some(bias) => bias.elements(rows.clone())?,
            None => None,
        };
        self.multiply(threads, rows, d, x, bias_sums)
    }

    fn multiply(
        &mut self,
        threads: Threads,
        rows: Range<usize>,
        d: Mat,
        x: Mat,
        bias_sums: Option<&mut [f32]>,
    ) -> Result<()> {
        // A first product that covers the whole gradient need not start from zeros.
        let mut start = Start::Output;
        if self.total.is_none() && rows.len() == self.shape[0] {
            self.total = Some(Gradient::Dense(Tensor::unfilled(self.shape.slice())?));
            start = Start::Zero;
        }
        let format = self.format;
        let out = self.dense()?.matrix_mut(1)?.block(rows, 0..x.cols());
        outer_product(threads, out, start, bias_sums, d, x, format);
        Ok(())
    }

    fn defer(&mut self, threads: Threads, rows: Range<usize>, d: Mat, x: Mat) -> Result<()> {
        let found = self.backlogs.iter().position(|backlog| backlog.gradient_rows == rows);
        let mut backlog = match found {
            Some(index) => self.backlogs.swap_remove(index),
            None => {
                // An odd count of cache lines keeps the rows out of each other's cache sets.
                let cols = ((d.cols() + x.cols()).div_ceil(LINE) | 1) * LINE;
                let operands = Tensor::unfilled(&[BACKLOG_ROWS, cols])?;
                Backlog { gradient_rows: rows, operands, filled: 0 }
            }
        };
        if backlog.filled + d.rows() > BACKLOG_ROWS {
            self.add_backlog(threads, &backlog)?;
            backlog.filled = 0;
        }
        let new_rows = backlog.filled..backlog.filled + d.rows();
        backlog.filled = new_rows.end;
        let out = backlog.operands.matrix_mut(1)?.block(new_rows, 0..d.cols() + x.cols());
        concatenate_columns(threads, out, &[d, x]);
        self.backlogs.push(backlog);
        Ok(())
    }

    fn add_backlog(&mut self, threads: Threads, backlog: &Backlog) -> Result<()> {
        let operands = backlog.operands.matrix(1)?.row_block(0..backlog.filled);
        let d_cols = backlog.gradient_rows.len();
        let (d, x) =
            (operands.col_block(0..d_cols), operands.col_block(d_cols..d_cols + self.shape[1]));
        self.multiply(threads, backlog.gradient_rows.clone(), d, x, None)
    }

    /// Some elements of the total to add to, unless the parameter is frozen.
    fn elements(&mut self, range: Range<usize>) -> Result<Option<&mut [f32]>> {
        if self.mode == Mode::Ignore {
            return Ok(None);
        }
        Ok(Some(&mut self.dense()?.values_mut()?[range]))
    }

    /// The total, made dense. It starts as zeros.
    fn dense(&mut self) -> Result<&mut Tensor> {
        let shape = self.shape.slice();
        match &self.total {
            Some(Gradient::Dense(_)) => {}
            Some(Gradient::Rows(rows)) => self.total = Some(Gradient::Dense(rows.to_dense(shape)?)),
            None => self.total = Some(Gradient::Dense(Tensor::zeros(shape)?)),
        }
        match &mut self.total {
            Some(Gradient::Dense(total)) => Ok(total),
            _ => unreachable!("it was made dense above"),
        }
    }
}
