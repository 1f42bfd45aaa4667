//! What a phase's forward equations can read and write. Through it they need no `unsafe`, and know
//! nothing of threads, dropout or zoneout.

use fearless_simd::Simd;

use super::direction::Direction;
use crate::cpu::memory::{Mat, SharedMat};
use crate::cpu::simd::math::{flush, mix};
use crate::cpu::simd::{Span, Vector, lanes};

/// One task's area of each matrix.
///
/// Whoever makes one promises that:
/// - No other task uses this area of any matrix, or of any slot except the operand's.
/// - Every matrix is at least as large as `result`. In `slots` that holds for each slot, and in `sums`
///   for each gate.
#[derive(Clone, Copy)]
pub(super) struct ForwardBlock<'a> {
    pub direction: &'a Direction<'a>,
    pub first_col: usize,
    /// Whether other tasks have some of the step's rows.
    pub has_neighbours: bool,
    pub result: SharedMat<'a>,
    /// A second place for the result. It may be the same one.
    pub result_copy: SharedMat<'a>,
    pub slots: SharedMat<'a>,
    /// The columns from one slot to the next.
    pub units: usize,
    pub slot_count: usize,
    pub operand_slot: Option<usize>,
    pub save: bool,
    /// The product's sums: one span of each of the `gates`, then the next units, and so on.
    pub sums: SharedMat<'a>,
    pub gates: usize,
    pub hidden: Option<SharedMat<'a>>,
    pub dropped: Option<SharedMat<'a>>,
    pub cell: Option<SharedMat<'a>>,
    pub kept_cell: Option<Mat<'a>>,
}

impl ForwardBlock<'_> {
    #[inline(always)]
    pub fn row(&self, row: usize) -> ForwardRow<'_> {
        assert!(row < self.result.rows());
        ForwardRow { block: self, row }
    }
}

/// One token's units, as far as the task has them. With `Reach::Row` it has them all.
#[derive(Clone, Copy)]
pub(super) struct ForwardRow<'a> {
    block: &'a ForwardBlock<'a>,
    row: usize,
}

impl<'a> ForwardRow<'a> {
    #[inline(always)]
    pub fn units(self) -> usize {
        self.block.result.cols()
    }

    /// One gate's part of a parameter of the kind `Vector`, for this row's units.
    #[inline(always)]
    pub fn parameter(self, number: usize, gate: usize) -> &'a [f32] {
        let values = self.block.direction.vector(number).expect("the cell declares it");
        &values[gate * self.block.units + self.block.first_col..][..self.units()]
    }

    #[inline(always)]
    pub fn at<S: Simd>(self, span: Span<S>) -> ForwardUnits<'a, S> {
        assert!(span.start.is_multiple_of(lanes::<S>()) && span.start + span.len <= self.units());
        ForwardUnits { block: self.block, row: self.row, span }
    }
}

/// One vector of one token's units.
#[derive(Clone, Copy)]
pub(super) struct ForwardUnits<'a, S> {
    block: &'a ForwardBlock<'a>,
    row: usize,
    span: Span<S>,
}

const NOT_GIVEN: &str = "a phase gets the parts of the state that are as wide as its result, and only the first the cell";

impl<S: Simd> ForwardUnits<'_, S> {
    /// A gate of the input's projection, or what earlier equations have put in that slot.
    #[inline(always)]
    pub fn slot(self, slot: usize) -> Vector<S> {
        assert!(slot < self.block.slot_count);
        // SAFETY: the block has this slot.
        #[expect(unsafe_code)]
        unsafe {
            self.block.slots.load(self.row, self.span.after(slot * self.block.units))
        }
    }

    /// Leaves a value for later equations, and for the backward pass. In inference a token has only the
    /// slots of the gates and of the operands, so any other slot is for [`Self::save`] alone.
    #[inline(always)]
    pub fn set_slot(self, slot: usize, value: Vector<S>) {
        assert!(slot < self.block.slot_count && Some(slot) != self.block.operand_slot);
        // SAFETY: the block has this slot, and no other task is multiplying it.
        #[expect(unsafe_code)]
        unsafe {
            self.block.slots.store(self.row, self.span.after(slot * self.block.units), value)
        }
    }

    /// Leaves a value for the backward pass, if there will be one.
    #[inline(always)]
    pub fn save(self, slot: usize, value: Vector<S>) {
        if self.block.save {
            self.set_slot(slot, value);
        }
    }

    /// A gate of this phase's product, plus its bias. Unlike a slot, `gate` counts from the phase's
    /// first gate.
    #[inline(always)]
    pub fn product(self, gate: usize) -> Vector<S> {
        let ForwardBlock { sums, gates, .. } = *self.block;
        assert!(gate < gates);
        let start = self.span.start * gates + gate * self.span.len;
        // SAFETY: the block has this gate.
        #[expect(unsafe_code)]
        unsafe {
            sums.load(self.row, Span { start, ..self.span })
        }
    }

    /// These units of a [parameter](ForwardRow::parameter).
    #[inline(always)]
    pub fn of(self, parameter: &[f32]) -> Vector<S> {
        self.span.load(parameter)
    }

    /// The hidden state from before this step.
    #[inline(always)]
    pub fn hidden(self) -> Vector<S> {
        self.load(self.block.hidden)
    }

    /// The same after any state dropout, as a product should see it.
    #[inline(always)]
    pub fn dropped_hidden(self) -> Vector<S> {
        self.load(self.block.dropped)
    }

    /// The cell state. Only the first phase may use it.
    #[inline(always)]
    pub fn cell(self) -> Vector<S> {
        self.load(self.block.cell)
    }

    #[inline(always)]
    pub fn set_cell(self, mut cell: Vector<S>) {
        let simd = self.span.simd;
        // SAFETY: both matrices are as large as the block.
        #[expect(unsafe_code)]
        unsafe {
            if let Some(kept) = self.block.kept_cell {
                cell = mix(simd, kept.load(self.row, self.span), self.cell(), cell);
            }
            self.block.cell.expect(NOT_GIVEN).store(self.row, self.span, flush(simd, cell));
        }
    }

    /// Gives the next phase its operand or, in the last phase, the step its output.
    #[inline(always)]
    pub fn set_result(self, result: Vector<S>) {
        let result = flush(self.span.simd, result);
        // SAFETY: the row and the span lie in both matrices.
        #[expect(unsafe_code)]
        unsafe {
            self.block.result.store(self.row, self.span, result);
            self.block.result_copy.store(self.row, self.span, result);
        }
    }

    #[inline(always)]
    fn load(self, part: Option<SharedMat>) -> Vector<S> {
        // SAFETY: each part of the state is as large as the block.
        #[expect(unsafe_code)]
        unsafe {
            part.expect(NOT_GIVEN).load(self.row, self.span)
        }
    }
}
