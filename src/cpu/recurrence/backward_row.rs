//! What a phase's backward equations can read and write. Every gradient that they store is flushed
//! to zero before it can turn subnormal.

use fearless_simd::Simd;

use super::direction::Direction;
use crate::cpu::memory::{Mat, SharedMat};
use crate::cpu::simd::math::flush;
use crate::cpu::simd::{Span, Vector};

/// One task's area of each matrix.
///
/// Whoever makes one promises that:
/// - No other task uses this area of any matrix, or of any slot that is `writable`.
/// - Every matrix is at least as large as `d_result`. In `slots` that holds for each slot, and
///   `continued` and `initial` have those rows between them.
#[derive(Clone, Copy)]
pub(super) struct BackwardBlock<'a> {
    pub direction: &'a Direction<'a>,
    pub first_col: usize,
    pub d_result: SharedMat<'a>,
    pub slots: SharedMat<'a>,
    /// The columns from one slot to the next.
    pub units: usize,
    pub slot_count: usize,
    /// A bit for each slot that the equations may write to.
    pub writable: u64,
    pub gradient_slots: &'static [usize],
    pub hidden: Option<HiddenBlock<'a>>,
    pub cell: Option<CellBlock<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct HiddenBlock<'a> {
    /// The state before this step, for the rows whose sequences were live in the step before.
    pub continued: Mat<'a>,
    /// The same for the other rows, which follow those.
    pub initial: Mat<'a>,
    pub state_mask: Option<Mat<'a>>,
    pub d_hidden: SharedMat<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct CellBlock<'a> {
    /// What flows back from later steps.
    pub d_cell: SharedMat<'a>,
    /// What flows back from this step's cell state as an output.
    pub d_output: Option<Mat<'a>>,
    /// Zoneout's fractions.
    pub kept: Option<Mat<'a>>,
}

impl BackwardBlock<'_> {
    #[inline(always)]
    pub fn row(&self, row: usize) -> BackwardRow<'_> {
        assert!(row < self.d_result.rows());
        BackwardRow { block: self, row }
    }
}

/// One token's units, as far as the task has them. With `Reach::Row` it has them all.
#[derive(Clone, Copy)]
pub(super) struct BackwardRow<'a> {
    block: &'a BackwardBlock<'a>,
    row: usize,
}

impl<'a> BackwardRow<'a> {
    #[inline(always)]
    pub fn units(self) -> usize {
        self.block.d_result.cols()
    }

    /// One gate's part of a parameter of the kind `Vector`, for this row's units.
    #[inline(always)]
    pub fn parameter(self, number: usize, gate: usize) -> &'a [f32] {
        let values = self.block.direction.vector(number).expect("the cell declares it");
        &values[gate * self.block.units + self.block.first_col..][..self.units()]
    }

    #[inline(always)]
    pub fn at<S: Simd>(self, span: Span<S>) -> BackwardUnits<'a, S> {
        assert!(span.start + span.len <= self.units());
        BackwardUnits { block: self.block, row: self.row, span }
    }
}

/// One vector of one token's units.
#[derive(Clone, Copy)]
pub(super) struct BackwardUnits<'a, S> {
    block: &'a BackwardBlock<'a>,
    row: usize,
    span: Span<S>,
}

const NOT_GIVEN: &str = "a phase gets the parts of the state that are as wide as its result, and only the first the cell";

impl<S: Simd> BackwardUnits<'_, S> {
    /// What the forward pass saved, unless a later phase has put a gradient in its place.
    #[inline(always)]
    pub fn slot(self, slot: usize) -> Vector<S> {
        assert!(slot < self.block.slot_count);
        // SAFETY: the block has this slot.
        #[expect(unsafe_code)]
        unsafe {
            self.block.slots.load(self.row, self.span.after(slot * self.block.units))
        }
    }

    /// Leaves a gradient in the slot that the cell's declaration names for it.
    #[inline(always)]
    pub fn set_slot(self, slot: usize, gradient: Vector<S>) {
        assert!(slot < 64 && self.block.writable >> slot & 1 == 1);
        let span = self.span.after(slot * self.block.units);
        // SAFETY: the block has this slot, and no other task is multiplying it.
        #[expect(unsafe_code)]
        unsafe {
            self.block.slots.store(self.row, span, flush(span.simd, gradient))
        }
    }

    /// The slot that the declaration names for a gate of this phase's product.
    #[inline(always)]
    pub fn gradient_slot(self, gate: usize) -> usize {
        self.block.gradient_slots[gate]
    }

    /// The gradient of the phase's result. The equations must take it exactly once, and before they
    /// add to that of the hidden state: in the last phase, the two lie in the same place.
    #[inline(always)]
    pub fn take_d_result(self) -> Vector<S> {
        // SAFETY: the row and the span lie in the matrix.
        #[expect(unsafe_code)]
        unsafe {
            let d_result = self.block.d_result.load(self.row, self.span);
            self.block.d_result.store(self.row, self.span, self.span.splat(0.0));
            d_result
        }
    }

    /// These units of a [parameter](BackwardRow::parameter).
    #[inline(always)]
    pub fn of(self, parameter: &[f32]) -> Vector<S> {
        self.span.load(parameter)
    }

    /// The hidden state from before this step.
    #[inline(always)]
    pub fn hidden(self) -> Vector<S> {
        let HiddenBlock { continued, initial, .. } = self.block.hidden.expect(NOT_GIVEN);
        // SAFETY: the two matrices together have the block's rows.
        #[expect(unsafe_code)]
        unsafe {
            match self.row.checked_sub(continued.rows()) {
                None => continued.load(self.row, self.span),
                Some(row) => initial.load(row, self.span),
            }
        }
    }

    /// The same after any state dropout.
    #[inline(always)]
    pub fn dropped_hidden(self) -> Vector<S> {
        self.times_state_mask(self.hidden())
    }

    /// Adds to the gradient of [`Self::hidden`]. The time loop adds what flows through the products.
    #[inline(always)]
    pub fn add_d_hidden(self, gradient: Vector<S>) {
        let d_hidden = self.block.hidden.expect(NOT_GIVEN).d_hidden;
        // SAFETY: the matrix is as large as the block.
        #[expect(unsafe_code)]
        unsafe {
            let sum = d_hidden.load(self.row, self.span) + gradient;
            d_hidden.store(self.row, self.span, flush(self.span.simd, sum));
        }
    }

    #[inline(always)]
    pub fn add_d_dropped_hidden(self, gradient: Vector<S>) {
        self.add_d_hidden(self.times_state_mask(gradient));
    }

    /// The gradient of what the forward equations gave to `set_cell`.
    #[inline(always)]
    pub fn d_new_cell(self) -> Vector<S> {
        let (all, kept) = self.d_cell_and_kept_part();
        all - kept
    }

    /// Sets the gradient of the cell state from before this step.
    #[inline(always)]
    pub fn set_d_old_cell(self, gradient: Vector<S>) {
        let (_, kept) = self.d_cell_and_kept_part();
        let sum = flush(self.span.simd, gradient + kept);
        // SAFETY: the matrix is as large as the block.
        #[expect(unsafe_code)]
        unsafe {
            self.block.cell.expect(NOT_GIVEN).d_cell.store(self.row, self.span, sum)
        }
    }

    /// The gradient of the cell state after this step, and the part of it that zoneout passes
    /// straight to the step before.
    #[inline(always)]
    fn d_cell_and_kept_part(self) -> (Vector<S>, Vector<S>) {
        let CellBlock { d_cell, d_output, kept } = self.block.cell.expect(NOT_GIVEN);
        // SAFETY: each matrix is as large as the block.
        #[expect(unsafe_code)]
        unsafe {
            let mut all = d_cell.load(self.row, self.span);
            if let Some(d_output) = d_output {
                all += d_output.load(self.row, self.span);
            }
            match kept {
                Some(kept) => (all, all * kept.load(self.row, self.span)),
                None => (all, self.span.splat(0.0)),
            }
        }
    }

    #[inline(always)]
    fn times_state_mask(self, value: Vector<S>) -> Vector<S> {
        match self.block.hidden.expect(NOT_GIVEN).state_mask {
            // SAFETY: the mask is as large as the block.
            #[expect(unsafe_code)]
            Some(mask) => value * unsafe { mask.load(self.row, self.span) },
            None => value,
        }
    }
}
