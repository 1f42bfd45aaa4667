//! What a product takes besides its left side.

use std::ops::Range;

use super::Panels;
use crate::cpu::memory::{Mat, Rows};
use crate::cpu::setup::setup;

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// One value for each column of the right side.
    Bias(&'a [f32]),
    /// What the output holds.
    Output,
}

impl<'a> Start<'a> {
    pub fn bias(bias: Option<&'a [f32]>) -> Self {
        bias.map_or(Self::Zero, Self::Bias)
    }

    /// Where each row of `out`, which has the right side's `cols`, starts from. `None` is zeros.
    #[inline]
    pub(super) fn rows(self, out: Rows, cols: &Range<usize>) -> Option<Rows> {
        match self {
            Self::Zero => None,
            Self::Bias(bias) => {
                Some(Mat::new(&bias[cols.clone()], 1, cols.len()).raw().with_stride(0))
            }
            Self::Output => Some(out),
        }
    }
}

/// A block of a product's right side. It has as many rows as the left side has columns.
#[derive(Clone)]
pub struct Right<'a> {
    pub panels: &'a Panels,
    /// Callers count the matrix's rows. Within a product it counts the panels' rows, which in bf16 are pairs.
    pub first_row: usize,
    /// They must start a panel.
    pub cols: Range<usize>,
    /// Whether one or two rows cross the columns from right to left. They wait for their loads, so a
    /// loop that changes direction each time gains: it starts with what is still in the cache.
    pub backwards: bool,
}

impl<'a> Right<'a> {
    pub fn new(panels: &'a Panels, cols: Range<usize>) -> Self {
        Self { panels, first_row: 0, cols, backwards: false }
    }

    pub fn whole(panels: &'a Panels) -> Self {
        Self::new(panels, 0..panels.cols())
    }

    /// Panics unless the block is `depth` by `cols`.
    #[inline]
    pub(super) fn check(&self, depth: usize, cols: usize) {
        assert!(self.cols.start.is_multiple_of(setup().panel_width));
        assert!(self.cols.len() == cols && self.cols.end <= self.panels.cols());
        assert!(self.first_row + depth <= self.panels.rows());
    }

    /// The floats from one panel to the next.
    #[inline]
    pub(super) fn panel_stride(&self) -> usize {
        self.panels.rows() * setup().panel_width
    }

    /// The panels' floats, from the block's first.
    #[inline]
    pub(super) fn values(&self) -> &'a [f32] {
        let first = self.cols.start * self.panels.rows() + self.first_row * setup().panel_width;
        &self.panels.values()[first..]
    }
}
