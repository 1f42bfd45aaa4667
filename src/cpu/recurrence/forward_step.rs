//! What a task does in one step of the forward time loop.

use std::ops::Range;

use super::cells;
use super::direction::{Direction, PhasePanels};
use super::forward_row::ForwardBlock;
use super::schedule::{Area, Round, Task};
use crate::cell::{BIAS_IH, MAX_PHASES, Operand, Phase, Reach};
use crate::cpu::kernels::elementwise::combine_matrices;
use crate::cpu::matmul::{Panels, Right, Start, product_block};
use crate::cpu::memory::{Mat, MatMut, SharedMat};
use crate::cpu::simd::math::{flush, mix};
use crate::layer_shape::StateParts;
use crate::primitives::Binary;

/// What the tasks of a time loop have in common. A task writes only to its own [`Area`], and reads
/// other columns only where an earlier round wrote them.
///
/// The unsafe methods have one condition: of this group's tasks, only others of the same round may
/// be running.
pub(super) struct TimeLoop<'a> {
    pub direction: &'a Direction<'a>,
    pub input: Mat<'a>,
    pub input_weights: &'a Panels,
    pub panels: PhasePanels<'a>,
    /// For each phase, the units at whose multiples tasks may divide its columns.
    pub grains: [usize; MAX_PHASES],
    /// For each phase, its bias in the order of its sums.
    pub biases: [Option<&'a [f32]>; MAX_PHASES],
    pub slot_count: usize,
    pub from_zero: bool,
    /// Whether there is one step, and `sums` already holds its first phase's product.
    pub has_first_sums: bool,
    pub save: bool,
    /// The token in the first row of `slots`. Inference that projects within each step has none, and
    /// then `slots` has a row for each sequence.
    pub first_token: Option<usize>,
    pub slots: SharedMat<'a>,
    pub sums: SharedMat<'a>,
    pub dropped: [SharedMat<'a>; 2],
    pub state: StateParts<SharedMat<'a>>,
    pub output: SharedMat<'a>,
    pub cells: Option<SharedMat<'a>>,
}

impl<'a> TimeLoop<'a> {
    fn slot_rows(&self, Area { tokens, sequences, .. }: &Area) -> Range<usize> {
        self.first_token.map_or(sequences.clone(), |first| tokens.start - first..tokens.end - first)
    }

    /// Whether the product's operand is the hidden state, and that is just the last output. Then
    /// `dropped` holds the state, and a sequence's goes to `state` only when it ends.
    fn is_unmasked(&self) -> bool {
        self.direction.masks.state.is_none() && self.direction.masks.zoneout.hidden.is_none()
    }

    /// Projects the input of a step's tokens, for a task that is alone in its group.
    #[expect(unsafe_code)]
    pub unsafe fn project(&self, step: usize, task: &Task) {
        let (steps, cols) = (self.direction.steps, self.input_weights.cols());
        let Some(area) = task.area(steps, step, Reach::Row, cols, 1) else { return };
        // SAFETY: the task owns these rows.
        let projected = unsafe { self.slots.write(self.slot_rows(&area), 0..cols) };
        let (bias, input) = (self.direction.vector(BIAS_IH), self.input.row_block(area.tokens));
        product_block(projected, Start::bias(bias), input, Right::whole(self.input_weights), &[]);
    }

    #[expect(unsafe_code)]
    pub unsafe fn run(&self, step: usize, round: Round, task: &Task) {
        let direction = self.direction;
        let phase = &direction.phases()[round.phase];
        let reach = if round.product { Reach::Unit } else { Reach::Row };
        let (width, grain) = (direction.width(phase), self.grains[round.phase]);
        let Some(area) = task.area(direction.steps, step, reach, width, grain) else { return };
        // SAFETY: the caller's promise, passed on.
        unsafe {
            if round.product && !(self.has_first_sums && round.phase == 0) {
                self.multiply(round.phase, &area);
            }
            if round.equations {
                cells::forward(phase, &self.block(round.phase, &area));
                if round.phase + 1 == direction.phases().len() {
                    self.end_step(&area);
                }
                if let Some(cells) = self.cells.filter(|_| round.phase == 0) {
                    let own = self.state.cell.read(area.sequences.clone(), area.cols.clone());
                    cells.write(area.tokens, area.cols).copy_from(own);
                }
            }
        }
    }

    /// Computes the area's sums for a phase.
    #[expect(unsafe_code)]
    unsafe fn multiply(&self, index: usize, area: &Area) {
        let Direction { steps, shape, .. } = *self.direction;
        let phase = &shape.cell.phases[index];
        let (cols, bias) = (sum_cols(phase, area), self.biases[index]);
        let Range { start, mut end } = area.sequences;
        // SAFETY: the sums are this task's own. This round writes to the other copy of `dropped`,
        // and `block` keeps the equations from writing to the operand's slot.
        unsafe {
            let operand = match phase.operand {
                Operand::State => {
                    if self.from_zero {
                        end = steps.rows_before(area.step).len().clamp(start, end);
                        let new = self.sums.write(end..area.sequences.end, cols.clone());
                        fill_rows(new, bias.map(|bias| &bias[cols.clone()]));
                    }
                    self.dropped[area.step % 2].read(start..end, 0..shape.outputs)
                }
                Operand::Slot(slot) => {
                    let slot = self.direction.slot_cols(slot, self.panels.of(index).depth());
                    self.slots.read(self.slot_rows(area), slot)
                }
            };
            let sums = self.sums.write(start..end, cols.clone());
            let right = self.panels.block(index, area.step, cols);
            product_block(sums, Start::bias(bias), operand, right, &[]);
        }
    }

    /// The area of each matrix that a phase's equations may use.
    #[expect(unsafe_code)]
    unsafe fn block(&self, index: usize, area: &Area) -> ForwardBlock<'a> {
        let (direction, phase) = (self.direction, &self.direction.phases()[index]);
        let Area { step, sequences, tokens, cols } = area;
        let (width, units) = (direction.width(phase), direction.shape.units);
        let slots = self.slots.block(self.slot_rows(area), cols.start..self.slots.cols());
        let next_operand = direction.phases().get(index + 1).and_then(|next| next.operand.slot());
        let [result, result_copy] = match next_operand {
            Some(slot) => [slots.block(0..tokens.len(), direction.slot_cols(slot, cols.len())); 2],
            None => [
                self.output.block(tokens.clone(), cols.clone()),
                self.dropped[(step + 1) % 2].block(sequences.clone(), cols.clone()),
            ],
        };
        let dropped = self.dropped[step % 2];
        // The equations get only those parts of the state that are as wide as their result.
        let own = |part: SharedMat<'a>| {
            (part.cols() == width).then(|| part.block(sequences.clone(), cols.clone()))
        };
        let cell = own(self.state.cell).filter(|_| index == 0);
        let kept_cell = direction.masks.zoneout.cell.filter(|_| cell.is_some());
        ForwardBlock {
            direction,
            first_col: cols.start,
            has_neighbours: sequences.len() < direction.steps.rows(*step).len(),
            result,
            result_copy,
            slots,
            units,
            slot_count: self.slot_count,
            operand_slot: phase.operand.slot(),
            save: self.save,
            sums: self.sums.block(sequences.clone(), sum_cols(phase, area)),
            gates: phase.gates.len(),
            hidden: own(if self.is_unmasked() { dropped } else { self.state.hidden }),
            dropped: own(dropped),
            cell,
            kept_cell: kept_cell.map(|kept| kept.block(tokens.clone(), cols.clone())),
        }
    }

    /// Makes the step's output, after any zoneout, the hidden state. Without masks the equations have
    /// done that, and only the sequences that end here are left.
    #[expect(unsafe_code)]
    unsafe fn end_step(&self, Area { step, sequences, tokens, cols }: &Area) {
        let Direction { steps, masks, .. } = self.direction;
        if self.is_unmasked() {
            let first = steps.live_after(*step).clamp(sequences.start, sequences.end);
            let last_tokens = tokens.end - (sequences.end - first)..tokens.end;
            // SAFETY: the task owns this area.
            return unsafe {
                let output = self.output.read(last_tokens, cols.clone());
                self.state.hidden.write(first..sequences.end, cols.clone()).copy_from(output)
            };
        }
        // SAFETY: the task owns this area, and nothing reads the next step's copy of `dropped` yet.
        let (mut output, mut hidden, dropped) = unsafe {
            (
                self.output.write(tokens.clone(), cols.clone()),
                self.state.hidden.write(sequences.clone(), cols.clone()),
                self.dropped[(step + 1) % 2].write(sequences.clone(), cols.clone()),
            )
        };
        if let Some(kept) = masks.zoneout.hidden {
            zone_out(&mut output, hidden.view(), kept.block(tokens.clone(), cols.clone()));
        }
        hidden.copy_from(output.view());
        let mask = masks.state.map(|mask| mask.block(sequences.clone(), cols.clone()));
        drop_out(dropped, output.view(), mask);
    }
}

/// The columns that an area's units take in a phase's interleaved sums.
fn sum_cols(phase: &Phase, area: &Area) -> Range<usize> {
    phase.gates.len() * area.cols.start..phase.gates.len() * area.cols.end
}

/// `new = kept * old + (1 - kept) * new`.
fn zone_out(new: &mut MatMut, old: Mat, kept: Mat) {
    vectorized!(|simd| for row in 0..old.rows() {
        let (new, old, kept) = (new.row(row), old.row(row), kept.row(row));
        for_spans!(simd, new.len(), |span| {
            let mixed = mix(simd, span.load(kept), span.load(old), span.load(new));
            span.store(new, flush(simd, mixed))
        });
    });
}

/// Gives every row these values, or else zeros.
fn fill_rows(mut matrix: MatMut, values: Option<&[f32]>) {
    for row in 0..matrix.rows() {
        match values {
            Some(values) => matrix.row(row).copy_from_slice(values),
            None => matrix.row(row).fill(0.0),
        }
    }
}

/// `dropped = hidden * mask`.
pub(super) fn drop_out(mut dropped: MatMut, hidden: Mat, mask: Option<Mat>) {
    dropped.copy_from(hidden);
    if let Some(mask) = mask {
        combine_matrices(Binary::Mul, &mut dropped, mask);
    }
}
