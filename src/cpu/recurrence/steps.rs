//! The order in which a direction meets the rows of a pack.

use std::ops::Range;

use crate::cpu::memory::Mat;

#[derive(Clone, Copy)]
pub struct Steps<'a> {
    /// The first row of each step in time, and then N.
    pub offsets: &'a [usize],
    pub reverse: bool,
}

/// Every hidden state of a finished forward pass.
#[derive(Clone, Copy)]
pub struct History<'a> {
    /// `[B, P]`.
    pub initial: Mat<'a>,
    /// `[N, P]`.
    pub output: Mat<'a>,
}

impl Steps<'_> {
    pub(super) fn count(self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn tokens(self) -> usize {
        self.offsets[self.count()]
    }

    /// Turns a step's number into its position in time, or the reverse.
    fn flip(self, step: usize) -> usize {
        if self.reverse { self.count() - 1 - step } else { step }
    }

    /// The tokens of a step. Their count is that of the live sequences.
    pub(super) fn rows(self, step: usize) -> Range<usize> {
        let time = self.flip(step);
        self.offsets[time]..self.offsets[time + 1]
    }

    /// The step and the sequence of a token.
    pub(super) fn locate(self, row: usize) -> (usize, usize) {
        let time = self.offsets.partition_point(|&offset| offset <= row) - 1;
        (self.flip(time), row - self.offsets[time])
    }

    /// The tokens of the step before. A sequence that has none there brings its initial state.
    pub(super) fn rows_before(self, step: usize) -> Range<usize> {
        if step == 0 { 0..0 } else { self.rows(step - 1) }
    }

    /// The count of sequences in the step after.
    pub(super) fn live_after(self, step: usize) -> usize {
        if step + 1 == self.count() { 0 } else { self.rows(step + 1).len() }
    }

    /// The hidden state that a sequence brings to a step.
    pub(super) fn state_before<'m>(
        self,
        step: usize,
        sequence: usize,
        history: History<'m>,
    ) -> &'m [f32] {
        match self.rows_before(step).nth(sequence) {
            Some(row) => history.output.row(row),
            None => history.initial.row(sequence),
        }
    }
}
