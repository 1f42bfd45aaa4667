//! One direction of one recurrent layer: the time loop that all cells share.
//!
//! N counts tokens, B sequences, H hidden units, P the width of the output (H, or the projection's)
//! and G gates. Rows are in packed order, and the rows of a state in the order of falling length.
#![allow(clippy::needless_range_loop, reason = "the numbers of slots also address memory")]

mod backward;
mod cells;
mod forward;
mod walk;

pub use backward::{Backward, backward};
pub use cells::Cell;
pub use forward::{Forward, Workspace, forward};
pub use walk::Walk;

use std::ops::Range;

use fearless_simd::Simd;

use super::isa::{Span, Vector};
use super::matrix::Piece;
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

/// `cols` of one row of an optional matrix, for loading only.
#[inline(always)]
fn piece_of<'a>(matrix: Option<Mat<'a>>, row: usize, cols: &Range<usize>) -> Option<Piece<'a>> {
    Some(Piece::of(&matrix?.row(row)[cols.clone()]))
}

/// # Safety
/// As for [`Piece::load`].
#[inline(always)]
unsafe fn load_or_zero<S: Simd>(piece: Option<Piece>, span: Span<S>) -> Vector<S> {
    match piece {
        // SAFETY: the caller's promise, passed on.
        Some(piece) => unsafe { piece.load(span) },
        None => span.splat(0.0),
    }
}
