//! One direction of one recurrent layer: the time loop that all cells share.
//!
//! N counts tokens, B sequences, H hidden units, P the width of the output (H, or the projection's)
//! and G gates. Rows are in packed order, and the rows of a state in the order of falling length.

mod backward;
mod cells;
mod forward;
mod walk;

pub use backward::{Backward, backward};
pub use cells::Cell;
pub use forward::{Forward, Workspace, forward};
pub use walk::Walk;

use super::{Mat, Sheet};

/// The regularisers that act inside the loop.
#[derive(Clone, Copy, Default)]
pub struct Masks<'a> {
    /// `[B, P]`: factors on the state where it enters the recurrent product.
    pub state: Option<Mat<'a>>,
    /// `[N, P]`: zoneout's share of the old hidden state in the new one.
    pub keep_hidden: Option<Mat<'a>>,
    /// `[N, H]`: the same for the cell state.
    pub keep_memory: Option<Mat<'a>>,
}

/// What a training pass keeps of each token.
#[derive(Default)]
pub struct Saved {
    /// `[N, slots * H]`: the cell's activations, which the backward pass turns into the gradients
    /// of the gates' sums.
    pub slots: Sheet,
    /// `[N, H]`: the input of a step's second product, if it has one. That is the cell's output
    /// before a projection, or the state behind a GRU's early reset gate.
    pub inner: Sheet,
}

/// The row of an optional matrix, or an empty slice.
#[inline(always)]
fn row_of<'a>(matrix: Option<Mat<'a>>, row: usize, cols: &std::ops::Range<usize>) -> &'a [f32] {
    match matrix {
        Some(matrix) => &matrix.row(row)[cols.clone()],
        None => &[],
    }
}
