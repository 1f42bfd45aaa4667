//! What the forward and the backward pass of a direction have in common.

use std::ops::Range;

use crate::Precision;
use crate::cell::{Kind, Phase};
use crate::cuda::kernels::recurrence::Step;
use crate::cuda::{Array, Matrix};
use crate::layer_shape::{LayerShape, Masks, PerParameter, StateParts};

/// One direction of one layer, on one batch.
pub struct Direction<'a> {
    pub shape: LayerShape,
    /// The first row of each step in time, and then N.
    pub step_offsets: &'a [usize],
    pub reverse: bool,
    /// A bias is one row.
    pub parameters: PerParameter<Matrix>,
    pub masks: Masks<Matrix>,
    pub precision: Precision,
}

/// A state or its gradient, by falling length. A pass reads it `from` one place at its first step, and
/// from then on keeps it in the other. The two must be the same unless that step has every sequence.
pub struct Handover {
    pub from: StateParts<Matrix>,
    pub to: StateParts<Matrix>,
}

impl Handover {
    /// The rows that a step reads, and those that it writes.
    pub(super) fn of_step(&self, is_first: bool, live: usize) -> Self {
        let rows = |state: &StateParts<Matrix>| state.as_ref().map(|part| part.row_block(0..live));
        Self { from: rows(if is_first { &self.from } else { &self.to }), to: rows(&self.to) }
    }
}

impl Direction<'_> {
    /// The tokens of each step, in the order of the forward pass.
    pub(super) fn steps(&self) -> Vec<Range<usize>> {
        let mut steps: Vec<_> = self.step_offsets.windows(2).map(|ends| ends[0]..ends[1]).collect();
        if self.reverse {
            steps.reverse();
        }
        steps
    }

    /// The rows of its weight that some of a phase's gates take.
    pub(super) fn weight_rows(&self, phase: &Phase, gates: &Range<usize>) -> Range<usize> {
        let width = self.shape.size(phase.width);
        gates.start * width..gates.end * width
    }

    /// `len` columns of the slots, from the start of `slot`.
    pub(super) fn slots_from(&self, slots: &Matrix, slot: usize, len: usize) -> Matrix {
        slots.col_block(slot * self.shape.units..slot * self.shape.units + len)
    }

    pub(super) fn bias(&self, parameter: usize) -> Option<Array> {
        Some(self.parameters.get(parameter)?.array.clone())
    }

    /// What both kernels need for the step that has these tokens.
    pub(super) fn step(&self, tokens: &Range<usize>, slots: &Matrix, hidden: Matrix) -> Step {
        let Masks { state, zoneout } = &self.masks;
        let own = |mask: &Option<Matrix>| mask.as_ref().map(|mask| mask.row_block(tokens.clone()));
        let masks = Masks {
            state: state.as_ref().map(|mask| mask.row_block(0..tokens.len())),
            zoneout: zoneout.as_ref().map(own),
        };
        let mut vectors = PerParameter::default();
        for (number, parameter) in self.parameters.iter() {
            if let Kind::Vector { .. } = self.shape.cell.parameters[number].kind {
                vectors.set(number, parameter.array.clone());
            }
        }
        let slots = slots.row_block(tokens.clone());
        Step { slots, units: self.shape.units, hidden, masks, vectors }
    }
}
