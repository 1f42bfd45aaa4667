//! Work space for one matrix.

use super::{Buffer, LINE, Mat, MatMut};

/// An owned matrix whose rows start on cache lines, and not a multiple of 4 KiB apart.
#[derive(Default)]
pub struct MatBuf {
    values: Buffer,
    rows: usize,
    cols: usize,
}

impl MatBuf {
    pub fn unfilled(rows: usize, cols: usize) -> Self {
        let mut matrix = Self::default();
        matrix.resize(rows, cols);
        matrix
    }

    /// Leaves the values unspecified, and allocates only to grow.
    pub fn resize(&mut self, rows: usize, cols: usize) {
        (self.rows, self.cols) = (rows, cols);
        if self.values.len() < rows * self.stride() {
            self.values = Buffer::unfilled(rows * self.stride());
        }
    }

    fn stride(&self) -> usize {
        // An odd count of cache lines keeps the rows out of each other's cache sets.
        (self.cols.div_ceil(LINE) | 1) * LINE
    }

    pub fn view(&self) -> Mat<'_> {
        Mat::new(&self.values[..self.rows * self.stride()], self.rows, self.stride())
            .col_block(0..self.cols)
    }

    pub fn view_mut(&mut self) -> MatMut<'_> {
        let (rows, stride) = (self.rows, self.stride());
        MatMut::new(&mut self.values[..rows * stride], rows, stride).block(0..rows, 0..self.cols)
    }
}
