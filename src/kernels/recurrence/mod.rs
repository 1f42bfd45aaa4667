//! One direction of one recurrent layer: the time loop that all cells share.
//!
//! N counts tokens, B sequences, H hidden units, P the width of the output (H, or the projection's)
//! and G gates. Rows are in packed order, and the rows of a state in the order of falling length.

mod backward;
mod cells;
mod forward;

use std::ops::Range;

pub use backward::{Backward, backward};
pub use cells::Cell;
pub use forward::{Forward, forward};

use super::panels::panel_width;
use super::parallel::part;
use super::{Buffer, Mat, MatMut};

/// Multiply-adds in a step that repay handing a share of it to another thread.
const SHARE_WORK: usize = 1 << 15;

/// What the forward and backward passes of a direction have in common.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    pub cell: Cell,
    /// H.
    pub units: usize,
    /// The first row of each step, and then N.
    pub offsets: &'a [usize],
    pub reverse: bool,
    pub threads: usize,
}

impl Walk<'_> {
    fn steps(&self) -> usize {
        self.offsets.len() - 1
    }

    fn tokens(&self) -> usize {
        self.offsets[self.steps()]
    }

    /// The rows of the step that the forward pass takes `turn`-th.
    fn rows(&self, turn: usize) -> Range<usize> {
        let step = if self.reverse { self.steps() - 1 - turn } else { turn };
        self.offsets[step]..self.offsets[step + 1]
    }

    /// Into how many shares of units each step is cut.
    fn shares(&self, width: usize) -> usize {
        let work = self.tokens() / self.steps().max(1) * self.cell.gates() * self.units * width;
        self.threads.min(self.units / panel_width()).min(work / SHARE_WORK).max(1)
    }
}

/// One share of `0..len`, in whole panels.
fn share_of(len: usize, shares: usize, share: usize) -> Range<usize> {
    part(len, panel_width(), shares, share)
}

/// The columns that `units` take in the `slot`-th block of `hidden` columns.
fn in_slot(slot: usize, hidden: usize, units: &Range<usize>) -> Range<usize> {
    slot * hidden + units.start..slot * hidden + units.end
}

/// An owned matrix whose rows start on cache lines, and not a multiple of 4 KiB apart.
pub struct Sheet {
    values: Buffer,
    rows: usize,
    cols: usize,
    stride: usize,
}

impl Sheet {
    pub fn stale(rows: usize, cols: usize) -> Self {
        let stride = (cols.div_ceil(16) | 1) * 16;
        Self { values: Buffer::stale(rows * stride), rows, cols, stride }
    }

    pub fn view(&self) -> Mat<'_> {
        Mat::new(&self.values, self.rows, self.stride).col_block(0..self.cols)
    }

    pub fn view_mut(&mut self) -> MatMut<'_> {
        MatMut::new(&mut self.values, self.rows, self.stride).block(0..self.rows, 0..self.cols)
    }
}

/// What a training pass keeps of each token.
pub struct Saved {
    /// `[N, slots * H]`: the cell's activations, which the backward pass turns into the gradients
    /// of the gates' sums.
    pub slots: Sheet,
    /// `[N, P]`: the hidden state that came in.
    pub previous: Sheet,
    /// `[N, H]`: the cell's output before the projection. No rows without one.
    pub unprojected: Sheet,
}
