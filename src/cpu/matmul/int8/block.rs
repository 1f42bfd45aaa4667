//! The operands of a product in int8, as each of its kernels takes them.

use std::ops::Range;

use super::column::Column;
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::setup::setup;

pub struct Block<'a> {
    pub out: MatMut<'a>,
    /// One value for each column of `out`.
    pub bias: Option<&'a [f32]>,
    /// Each row has its quads, and then its scale. There may be more rows than `out` has.
    pub left: Mat<'a>,
    /// The panels from that of `out`'s first column.
    pub panels: &'a [f32],
    pub column: Column,
    /// Whether one or two rows cross the columns from right to left.
    pub backwards: bool,
}

impl<'a> Block<'a> {
    /// The floats from one panel to the next.
    #[inline]
    pub fn panel_stride(&self) -> usize {
        self.column.floats() * setup().panel_width
    }

    /// Panics unless the operands are as large as `out` needs.
    #[inline]
    pub fn check(&self) {
        let (rows, cols) = (self.out.rows(), self.out.cols());
        assert!(self.left.rows() >= rows && self.left.cols() == self.column.left_quads() + 1);
        assert!(self.panels.len() >= cols.div_ceil(setup().panel_width) * self.panel_stride());
        assert!(self.bias.is_none_or(|bias| bias.len() == cols));
    }

    /// The rest of a panel, from the float at `place` of column `col`.
    #[inline]
    pub fn right(&self, place: usize, col: usize) -> &'a [f32] {
        let width = setup().panel_width;
        let panel = &self.panels[col / width * self.panel_stride()..][..self.panel_stride()];
        &panel[place * width + col % width..]
    }

    /// Scales the sums of some columns in one panel, and writes them to `out`.
    #[inline(always)]
    pub fn finish(&mut self, row: usize, cols: Range<usize>, sums: &[i32]) {
        let row_scale = self.left.row(row)[self.column.left_quads()];
        let scales = self.right(Column::SCALE, cols.start);
        let bias = self.bias.map(|bias| &bias[cols.clone()]);
        for (index, out) in self.out.row(row)[cols].iter_mut().enumerate() {
            let start = bias.map_or(0.0, |bias| bias[index]);
            *out = (sums[index] as f32).mul_add(scales[index], 0.0).mul_add(row_scale, start);
        }
    }
}
