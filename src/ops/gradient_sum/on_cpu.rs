//! Adding to a gradient on the CPU.

use std::ops::Range;

use super::sum::{BACKLOG_ROWS, CpuBacklog, GradientSum, Mode};
use crate::cpu::kernels::copy::concatenate_columns;
use crate::cpu::kernels::sums::add_rows;
use crate::cpu::matmul::{Start, outer_product};
use crate::cpu::memory::{LINE, Mat};
use crate::cpu::threads::Threads;
use crate::device::HOST;
use crate::{Result, Tensor};

impl GradientSum {
    /// Adds the sum of `d`'s rows to a vector's gradient, from its element `first`.
    pub(in crate::ops) fn add_row_sums(&mut self, first: usize, d: Mat) -> Result<()> {
        if let Some(sums) = self.elements(first..first + d.cols())? {
            add_rows(sums, d);
        }
        Ok(())
    }

    /// Adds `transpose(d) * x` to a weight's gradient from `first_row`, and the sum of `d`'s rows to
    /// the same part of its bias's. `d` is the gradient of the product's outputs, and `x` its inputs.
    pub(in crate::ops) fn add_product(
        &mut self,
        threads: Threads,
        first_row: usize,
        d: Mat,
        x: Mat,
        bias: Option<&mut Self>,
    ) -> Result<()> {
        let rows = first_row..first_row + d.cols();
        let is_deferred = self.defers(d.rows());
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
        let start = if self.starts_unfilled(HOST, &rows)? { Start::Zero } else { Start::Output };
        let format = self.device.cpu_format();
        let out = self.dense(HOST)?.matrix_mut(1)?.block(rows, 0..x.cols());
        outer_product(threads, out, start, bias_sums, d, x, format)
    }

    fn defer(&mut self, threads: Threads, rows: Range<usize>, d: Mat, x: Mat) -> Result<()> {
        let found = self.cpu_backlogs.iter().position(|backlog| backlog.gradient_rows == rows);
        let mut backlog = match found {
            Some(index) => self.cpu_backlogs.swap_remove(index),
            None => {
                // An odd count of cache lines keeps the rows out of each other's cache sets.
                let cols = ((d.cols() + x.cols()).div_ceil(LINE) | 1) * LINE;
                let operands = Tensor::unfilled(HOST, &[BACKLOG_ROWS, cols])?;
                CpuBacklog { gradient_rows: rows, operands, filled: 0 }
            }
        };
        if backlog.filled + d.rows() > BACKLOG_ROWS {
            self.add_cpu_backlog(threads, &backlog)?;
            backlog.filled = 0;
        }
        let new_rows = backlog.filled..backlog.filled + d.rows();
        backlog.filled = new_rows.end;
        let out = backlog.operands.matrix_mut(1)?.block(new_rows, 0..d.cols() + x.cols());
        concatenate_columns(threads, out, &[d, x]);
        self.cpu_backlogs.push(backlog);
        Ok(())
    }

    pub(super) fn add_cpu_backlog(&mut self, threads: Threads, backlog: &CpuBacklog) -> Result<()> {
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
        Ok(Some(&mut self.dense(HOST)?.values_mut()?[range]))
    }
}
