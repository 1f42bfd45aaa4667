//! An array seen as rows, which may lie apart.

use std::ops::Range;

use super::array::{Array, Element};
use super::gpu::Gpu;
use crate::Result;

/// Tensor cores want rows to start at multiples of 16 bytes, which is this many elements of bf16.
const ROW_ALIGNMENT: usize = 8;

/// It keeps its memory alive, and a clone or a block shares that.
#[derive(Clone, Debug)]
pub struct Matrix {
    /// From the first element on.
    pub(super) array: Array,
    pub rows: usize,
    pub cols: usize,
    /// The elements from one row to the next.
    pub(super) stride: usize,
}

impl Matrix {
    pub fn new(array: Array, rows: usize, cols: usize) -> Self {
        assert_eq!(array.len(), rows * cols);
        Self { array, rows, cols, stride: cols }
    }

    pub fn one_row(array: Array) -> Self {
        let cols = array.len();
        Self::new(array, 1, cols)
    }

    /// For reading: a matrix in which every row is `row`.
    pub fn repeating(row: Array, rows: usize) -> Self {
        Self { rows, stride: 0, ..Self::one_row(row) }
    }

    /// Work space, whose rows are aligned for products.
    pub fn unfilled(gpu: &'static Gpu, rows: usize, cols: usize, element: Element) -> Result<Self> {
        let stride = cols.next_multiple_of(ROW_ALIGNMENT);
        Ok(Self { array: Array::unfilled(gpu, rows * stride, element)?, rows, cols, stride })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.array.gpu()
    }

    pub fn element(&self) -> Element {
        self.array.element()
    }

    /// The count of elements.
    pub fn len(&self) -> usize {
        self.rows * self.cols
    }

    /// The same memory as an array, if this is one row that [starts as an array should](Array::is_aligned).
    pub fn as_aligned_array(&self) -> Option<Array> {
        (self.rows == 1 && self.array.is_aligned()).then(|| self.array.slice(0..self.cols))
    }

    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(cols.start <= cols.end && cols.end <= self.cols);
        // An empty block may start beyond the last element.
        let first = (rows.start * self.stride + cols.start).min(self.array.len());
        let array = self.array.slice(first..self.array.len());
        Self { array, rows: rows.len(), cols: cols.len(), stride: self.stride }
    }

    pub fn row_block(&self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.cols)
    }

    pub fn col_block(&self, cols: Range<usize>) -> Self {
        self.block(0..self.rows, cols)
    }

    /// One of `parts` blocks of equal width, which lie side by side.
    pub fn col_part(&self, index: usize, parts: usize) -> Self {
        let width = self.cols / parts;
        self.col_block(index * width..(index + 1) * width)
    }
}
