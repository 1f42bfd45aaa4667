//! The backward time loop. It holds only the recurrence: the gradients of the input and of the
//! parameters come afterwards, from what it leaves in the slots.

use std::ops::Range;

use super::backward_row::{BackwardBlock, CellBlock, HiddenBlock};
use super::cells;
use super::direction::{Direction, PhasePanels};
use super::schedule::{Area, Round, Rounds, Task};
use super::steps::History;
use crate::Result;
use crate::cell::Reach;
use crate::cpu::kernels::elementwise::combine_matrices;
use crate::cpu::matmul::{Layout, Right, Start, product_block};
use crate::cpu::memory::{Mat, MatBuf, MatMut, Region, SharedMat};
use crate::cpu::setup::setup;
use crate::layer_shape::StateParts;
use crate::primitives::Binary;

/// The most slots of a token that are prefetched.
const PREFETCHED_SLOTS: usize = 8;

/// The data of a backward pass.
pub struct Backward<'a> {
    /// What the forward pass saved. It is replaced by gradients.
    pub slots: MatMut<'a>,
    pub history: History<'a>,
    /// `[N, P]`, or `None` for zeros.
    pub d_output: Option<Mat<'a>>,
    /// `[N, H]`: the gradient of the cell state after every step, or `None` for zeros.
    pub d_cells: Option<Mat<'a>>,
    /// It goes from the gradient of the final state to that of the initial one.
    pub d_state: StateParts<MatMut<'a>>,
}

pub fn backward(direction: &Direction, pass: Backward) -> Result<()> {
    let Direction { shape, steps, .. } = *direction;
    let batch = pass.d_state.hidden.rows();
    let mut d_operand = MatBuf::unfilled(batch, shape.units)?;
    let mut scratch = MatBuf::unfilled(batch, shape.outputs)?;
    let time_loop = TimeLoop {
        direction,
        panels: direction.phase_panels(|_| Layout::Plain)?,
        history: pass.history,
        d_output: pass.d_output,
        d_cells: pass.d_cells,
        slots: pass.slots.into_shared(),
        d_state: pass.d_state.map(MatMut::into_shared),
        d_operand: d_operand.view_mut().into_shared(),
        scratch: scratch.view_mut().into_shared(),
    };
    let rounds = Rounds::new(shape.cell, (0..shape.cell.phases.len()).rev());
    let all = steps.count() * rounds.per_step;
    direction.run(0..steps.count(), &time_loop.panels, all + 1, &|index, task| {
        // SAFETY: `run` starts a round of a group only when the one before has ended.
        #[expect(unsafe_code)]
        unsafe {
            if index == all {
                // One last product reaches the initial state.
                return time_loop.through_first_product(0, task);
            }
            let (round, steps_done) = rounds.get(index);
            time_loop.run(steps.count() - 1 - steps_done, round, task)
        }
    });
    Ok(())
}

/// What the tasks of a time loop have in common. A task writes only to its own [`Area`], and reads
/// other columns only where an earlier round wrote them.
///
/// The unsafe methods have one condition: of this group's tasks, only others of the same round may
/// be running.
struct TimeLoop<'a> {
    direction: &'a Direction<'a>,
    panels: PhasePanels<'a>,
    history: History<'a>,
    d_output: Option<Mat<'a>>,
    d_cells: Option<Mat<'a>>,
    slots: SharedMat<'a>,
    d_state: StateParts<SharedMat<'a>>,
    /// `[B, H]`: the gradient of a later phase's operand, which is the result of the phase before.
    d_operand: SharedMat<'a>,
    /// `[B, P]`: scratch space for a gradient before state dropout's mask, or for the part of it that
    /// zoneout passes straight on.
    scratch: SharedMat<'a>,
}

impl<'a> TimeLoop<'a> {
    fn area(&self, step: usize, task: &Task, reach: Reach, width: usize) -> Option<Area> {
        task.area(self.direction.steps, step, reach, width, setup().panel_width)
    }

    /// Computes the gradient of the phase's result, and then runs the phase's backward equations.
    /// That gradient comes back through the next phase's product or, for the last phase, through the
    /// next step's first product.
    #[expect(unsafe_code)]
    unsafe fn run(&self, step: usize, round: Round, task: &Task) {
        let phases = self.direction.phases();
        let (phase, is_last) = (&phases[round.phase], round.phase + 1 == phases.len());
        let reach = if round.product { Reach::Unit } else { Reach::Row };
        // SAFETY: the caller's promise, passed on. `d_operand` is written in the task's own area.
        unsafe {
            if round.product && is_last {
                self.through_first_product(step + 1, task);
            }
            let Some(area) = self.area(step, task, reach, self.direction.width(phase)) else {
                return;
            };
            if round.product && !is_last {
                let d_operand = self.d_operand.write(area.sequences.clone(), area.cols.clone());
                self.multiply(round.phase + 1, &area, d_operand, Start::Zero, &[]);
            }
            match (round.equations, is_last) {
                (true, true) => self.through_output(round.phase, &area),
                (true, false) => cells::backward(phase, &self.block(round.phase, &area)),
                (false, _) => {}
            }
        }
    }

    /// `out = start +` the gradient of a phase's operand, in the area's columns.
    #[expect(unsafe_code)]
    unsafe fn multiply(
        &self,
        index: usize,
        area: &Area,
        mut out: MatMut,
        mut start: Start,
        mut soon: &[Region],
    ) {
        let (direction, phase) = (self.direction, &self.direction.phases()[index]);
        for run in phase.runs() {
            let rows = direction.weight_rows(phase, &run.gates);
            let cols = direction.slot_cols(run.first_slot, rows.len());
            // SAFETY: an earlier round wrote these gradients, and this one may not write to them.
            let d_sums = unsafe { self.slots.read(area.tokens.clone(), cols) };
            let right = Right {
                first_row: rows.start,
                ..self.panels.block(index, area.step, area.cols.clone())
            };
            product_block(out.reborrow(), start, d_sums, right, soon);
            (start, soon) = (Start::Output, &[]);
        }
    }

    /// Adds what flows back through a step's first product to the hidden state's gradient.
    #[expect(unsafe_code)]
    unsafe fn through_first_product(&self, step: usize, task: &Task) {
        let Direction { shape, steps, masks, .. } = *self.direction;
        if step == steps.count() {
            return;
        }
        let Some(area) = self.area(step, task, Reach::Unit, shape.outputs) else { return };
        let (sequences, cols) = (|| area.sequences.clone(), || area.cols.clone());
        let soon = self.regions_for_step_before(step, task);
        // SAFETY: the task owns this area.
        unsafe {
            let mut d_hidden = self.d_state.hidden.write(sequences(), cols());
            let Some(mask) = masks.state else {
                return self.multiply(0, &area, d_hidden, Start::Output, &soon);
            };
            let mut d_dropped = self.scratch.write(sequences(), cols());
            self.multiply(0, &area, d_dropped.reborrow(), Start::Zero, &soon);
            combine_matrices(Binary::Mul, &mut d_dropped, mask.block(sequences(), cols()));
            combine_matrices(Binary::Add, &mut d_hidden, d_dropped.view());
        }
    }

    /// What the task reads next, in the step before `step`. The forward pass wrote it long ago, so
    /// it is worth prefetching.
    fn regions_for_step_before(&self, step: usize, task: &Task) -> [Region; PREFETCHED_SLOTS + 2] {
        let shape = self.direction.shape;
        let mut regions = [Region::default(); PREFETCHED_SLOTS + 2];
        let area_before =
            |steps: usize, width| self.area(step.checked_sub(steps)?, task, Reach::Unit, width);
        let [slots @ .., d_output_region, hidden_region] = &mut regions;
        if let Some(Area { tokens, cols, .. }) = area_before(1, shape.units) {
            for (slot, region) in slots.iter_mut().take(shape.cell.slots).enumerate() {
                let cols = slot * shape.units + cols.start..slot * shape.units + cols.end;
                *region = self.slots.block(tokens.clone(), cols).into();
            }
        }
        if let Some((d_output, area)) = self.d_output.zip(area_before(1, shape.outputs)) {
            *d_output_region = d_output.block(area.tokens, area.cols).into();
        }
        if let Some(area) = area_before(2, shape.outputs).filter(|_| shape.cell.reads_hidden) {
            *hidden_region = self.history.output.block(area.tokens, area.cols).into();
        }
        regions
    }

    /// Takes the gradient of a step's output back through zoneout and the last phase's equations.
    #[expect(unsafe_code)]
    unsafe fn through_output(&self, index: usize, area: &Area) {
        let of_tokens = |matrix: Mat<'a>| matrix.block(area.tokens.clone(), area.cols.clone());
        let kept = self.direction.masks.zoneout.hidden.map(of_tokens);
        // SAFETY: the task owns this area, and no view of `d_hidden` lives while the equations run.
        unsafe {
            let d_hidden = || self.d_state.hidden.write(area.sequences.clone(), area.cols.clone());
            let mut d_kept = self.scratch.write(area.sequences.clone(), area.cols.clone());
            if let Some(d_output) = self.d_output {
                combine_matrices(Binary::Add, &mut d_hidden(), of_tokens(d_output));
            }
            if let Some(kept) = kept {
                split_off_kept(d_hidden(), &mut d_kept, kept);
            }
            cells::backward(&self.direction.phases()[index], &self.block(index, area));
            if kept.is_some() {
                combine_matrices(Binary::Add, &mut d_hidden(), d_kept.view());
            }
        }
    }

    /// The area of each matrix that a phase's equations may use.
    #[expect(unsafe_code)]
    unsafe fn block(&self, index: usize, area: &Area) -> BackwardBlock<'a> {
        let Direction { shape, steps, masks, .. } = *self.direction;
        let Area { step, sequences, tokens, cols } = area;
        let (phases, width) = (shape.cell.phases, self.direction.width(&shape.cell.phases[index]));
        let of_state = |matrix: SharedMat<'a>| matrix.block(sequences.clone(), cols.clone());
        let of_tokens = |matrix: Mat<'a>| matrix.block(tokens.clone(), cols.clone());
        let hidden = || {
            let before = steps.rows_before(*step);
            let Range { start, end } = *sequences;
            let first_new = before.len().clamp(start, end);
            let continued = if first_new > start {
                before.start + start..before.start + first_new
            } else {
                0..0
            };
            HiddenBlock {
                continued: self.history.output.block(continued, cols.clone()),
                initial: self.history.initial.block(first_new..end, cols.clone()),
                state_mask: masks.state.map(|mask| mask.block(sequences.clone(), cols.clone())),
                d_hidden: of_state(self.d_state.hidden),
            }
        };
        let cell = || CellBlock {
            d_cell: of_state(self.d_state.cell),
            d_output: self.d_cells.map(of_tokens),
            kept: masks.zoneout.cell.map(of_tokens),
        };
        let next = phases.get(index + 1);
        BackwardBlock {
            direction: self.direction,
            first_col: cols.start,
            d_result: of_state(if next.is_some() { self.d_operand } else { self.d_state.hidden }),
            slots: self.slots.block(tokens.clone(), cols.start..self.slots.cols()),
            units: shape.units,
            slot_count: shape.cell.slots,
            writable: shape.cell.writable_slots(index),
            gradient_slots: phases[index].gradient_slots,
            // The equations get only those parts of the state that are as wide as their result.
            hidden: (self.d_state.hidden.cols() == width).then(hidden),
            cell: (self.d_state.cell.cols() == width && index == 0).then(cell),
        }
    }
}

/// Moves the part of `d` that zoneout passes straight to the step before into `d_kept`.
fn split_off_kept(mut d: MatMut, d_kept: &mut MatMut, kept: Mat) {
    vectorized!(|simd| for row in 0..kept.rows() {
        let (d, d_kept, kept) = (d.row(row), d_kept.row(row), kept.row(row));
        for_spans!(simd, d.len(), |span| {
            let (all, kept) = (span.load(d), span.load(kept));
            span.store(d_kept, all * kept);
            span.store(d, all * (span.splat(1.0) - kept))
        });
    });
}
