//! Work space for one matrix.

use super::{Buffer, LINE, Mat, MatMut};
use crate::Result;

/// An owned matrix whose rows start on cache lines, and not a multiple of 4 KiB apart.
#[derive(Default)]
pub struct MatBuf {
    values: Buffer,
    rows: usize,
    cols: usize,
}

impl MatBuf {
    pub fn unfilled(rows: usize, cols: usize) -> Result<Self> {
        let mut matrix = Self::default();
        matrix.resize(rows, cols)?;
        Ok(matrix)
    }

    /// Leaves the values unspecified, and allocates only to grow.
    pub fn resize(&mut self, rows: usize, cols: usize) -> Result<()> {
        if self.values.len() < rows.saturating_mul(stride(cols)) {
            self.values = Buffer::unfilled(&[rows, stride(cols)])?;
        }
        (self.rows, self.cols) = (rows, cols);
        Ok(())
    }

    /// As [`Self::resize`], for a task's work space of a few rows. See [`Buffer::scratch`].
    pub fn resize_scratch(&mut self, rows: usize, cols: usize) {
        if self.values.len() < rows * stride(cols) {
            self.values = Buffer::scratch(rows * stride(cols));
        }
        (self.rows, self.cols) = (rows, cols);
    }

    pub fn view(&self) -> Mat<'_> {
        Mat::new(&self.values[..self.rows * stride(self.cols)], self.rows, stride(self.cols))
            .col_block(0..self.cols)
    }

    pub fn view_mut(&mut self) -> MatMut<'_> {
        let (rows, stride) = (self.rows, stride(self.cols));
        MatMut::new(&mut self.values[..rows * stride], rows, stride).block(0..rows, 0..self.cols)
    }
}

/// An odd count of cache lines keeps the rows out of each other's cache sets.
fn stride(cols: usize) -> usize {
    (cols.div_ceil(LINE) | 1) * LINE
}
