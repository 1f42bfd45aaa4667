//! Adding to a gradient on a GPU.

use std::ops::Range;

use super::sum::{BACKLOG_ROWS, GpuBacklog, GradientSum, Mode};
use crate::Result;
use crate::cuda::kernels::broadcast::add_rows;
use crate::cuda::{Element, Matrix, Start, product};
use crate::primitives::Transposed;

impl GradientSum {
    /// Adds `transpose(d) * x` to a weight's gradient from `first_row`. Without `x`, it adds the sum
    /// of `d`'s rows to a bias's. Neither matrix may change afterwards.
    pub(in crate::ops) fn add_on_gpu(
        &mut self,
        first_row: usize,
        d: &Matrix,
        x: Option<&Matrix>,
    ) -> Result<()> {
        let rows = first_row..first_row + d.cols;
        if self.mode == Mode::Ignore {
            return Ok(());
        }
        if !self.defers(d.rows) {
            return self.add_now(rows, d, x);
        }
        let found = self.gpu_backlogs.iter().position(|backlog| backlog.gradient_rows == rows);
        let mut backlog = match found {
            Some(index) => self.gpu_backlogs.swap_remove(index),
            None => GpuBacklog { gradient_rows: rows, ..GpuBacklog::default() },
        };
        backlog.d.push(d);
        if let Some(x) = x {
            backlog.x.push(x);
        }
        if backlog.d.rows >= BACKLOG_ROWS {
            return self.add_gpu_backlog(&backlog);
        }
        self.gpu_backlogs.push(backlog);
        Ok(())
    }

    pub(super) fn add_gpu_backlog(&mut self, backlog: &GpuBacklog) -> Result<()> {
        let x = backlog.x.joined(Element::of(self.device.precision()))?;
        let d = backlog.d.joined(x.as_ref().map_or(Element::F32, Matrix::element))?;
        let d = d.expect("a backlog starts with a term");
        self.add_now(backlog.gradient_rows.clone(), &d, x.as_ref())
    }

    fn add_now(&mut self, rows: Range<usize>, d: &Matrix, x: Option<&Matrix>) -> Result<()> {
        let gpu = d.gpu();
        let Some(x) = x else {
            return add_rows(&self.dense(Some(gpu))?.matrix_mut_on(gpu, 0)?.col_block(rows), d);
        };
        let start =
            if self.starts_unfilled(Some(gpu), &rows)? { Start::Zero } else { Start::Output };
        let out = self.dense(Some(gpu))?.matrix_mut_on(gpu, 1)?.row_block(rows);
        product(&out, start, d, x, Transposed::Left, self.device.precision())
    }
}
