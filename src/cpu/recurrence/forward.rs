//! The forward time loop.

use std::ops::Range;

use super::cells;
use super::direction::{Direction, PhasePanels};
use super::forward_row::ForwardBlock;
use super::schedule::{Area, Round, Rounds, Task};
use super::steps::Steps;
use crate::Result;
use crate::cell::{BIAS_IH, MAX_PHASES, Operand, Phase, Reach, WEIGHT_IH};
use crate::cpu::kernels::elementwise::combine_matrices;
use crate::cpu::matmul::{Layout, Start, gate_columns, gate_grain, product, product_block};
use crate::cpu::memory::{Mat, MatBuf, MatMut, SharedMat};
use crate::cpu::simd::math::{flush, mix};
use crate::layer_shape::{LayerShape, StateParts};
use crate::primitives::Binary;

/// Floats of the input's projection that are computed ahead of the loop at a time, so that they stay
/// in cache.
const AHEAD_FLOATS: usize = 1 << 16;
/// Fewer rows than this for each thread would not repay reading the input weights again.
const AHEAD_ROWS: usize = 96;

/// The data of a forward pass.
pub struct Forward<'a> {
    /// `[N, I]`.
    pub input: Mat<'a>,
    /// `[N, P]`.
    pub output: MatMut<'a>,
    /// `[N, H]`: the cell state after every step, if wanted.
    pub cells: Option<MatMut<'a>>,
    /// It goes from the initial to the final state. A part that the cell lacks has no columns.
    pub state: StateParts<MatMut<'a>>,
    /// Whether the hidden state starts as zeros, so that a sequence's first step needs no product.
    pub from_zero: bool,
    /// Whether to keep every token's slots for the backward pass.
    pub save: bool,
}

/// The buffers of a forward pass. Another pass of the same size allocates nothing.
#[derive(Default)]
pub struct Workspace {
    /// A row for each token if they are saved, and otherwise for those that are projected ahead.
    pub slots: MatBuf,
    /// The sums of the current phase's product.
    sums: MatBuf,
    /// The hidden state after any state dropout. A step multiplies one copy and fills the other.
    dropped: [MatBuf; 2],
}

pub fn forward(direction: &Direction, pass: Forward, space: &mut Workspace) -> Result<()> {
    let Direction { shape, steps, threads, .. } = *direction;
    let LayerShape { cell, units, outputs, .. } = shape;
    let input_weights = direction.panels(WEIGHT_IH, Layout::Transposed)?;
    let panels = direction.phase_panels(|phase| Layout::Gates {
        rows: direction.weight_rows(phase, &phase.gates),
        gates: phase.gates.len(),
    })?;

    let (batch, gate_cols) = (pass.state.hidden.rows(), cell.gates * units);
    let rows_ahead = (AHEAD_FLOATS / gate_cols).max(AHEAD_ROWS * threads.count()).max(batch);
    let (slot_rows, slot_count) = if pass.save {
        (steps.tokens(), cell.slots)
    } else {
        (steps.tokens().min(rows_ahead), cell.inference_slots())
    };
    space.slots.resize(slot_rows, slot_count * units)?;
    let mut grains = [0; MAX_PHASES];
    for (grain, phase) in grains.iter_mut().zip(cell.phases) {
        *grain = gate_grain(phase.gates.len());
    }
    let widest = (0..cell.phases.len()).map(|phase| panels.of(phase).cols()).max();
    space.sums.resize(batch, widest.unwrap_or(0))?;
    for dropped in &mut space.dropped {
        dropped.resize(batch, outputs)?;
        drop_out(dropped.view_mut(), pass.state.hidden.view(), direction.masks.state);
    }

    let mut time_loop = TimeLoop {
        direction,
        panels,
        grains,
        slot_count,
        from_zero: pass.from_zero,
        save: pass.save,
        first_token: 0,
        slots: space.slots.view_mut().into_shared(),
        sums: space.sums.view_mut().into_shared(),
        dropped: space.dropped.each_mut().map(|dropped| dropped.view_mut().into_shared()),
        state: pass.state.map(MatMut::into_shared),
        output: pass.output.into_shared(),
        cells: pass.cells.map(MatMut::into_shared),
    };
    let rounds = Rounds::new(cell, 0..cell.phases.len());
    let mut first = 0;
    while first < steps.count() {
        let (end, tokens) = steps_that_fit(steps, first, rows_ahead);
        time_loop.first_token = if pass.save { 0 } else { tokens.start };
        // SAFETY: no task is running.
        #[expect(unsafe_code)]
        let projected =
            unsafe { time_loop.slots.write(time_loop.slot_rows(&tokens), 0..gate_cols) };
        let bias = Start::bias(direction.vector(BIAS_IH));
        product(threads, projected, bias, pass.input.row_block(tokens), input_weights);

        let count = (end - first) * rounds.per_step;
        direction.run(first..end, &time_loop.panels, count, &|index, task| {
            let (round, steps_done) = rounds.get(index);
            // SAFETY: `run` starts a round of a group only when the one before has ended.
            #[expect(unsafe_code)]
            unsafe {
                time_loop.run(first + steps_done, round, task)
            }
        });
        first = end;
    }
    Ok(())
}

/// The end of the steps from `first` whose tokens fit in `most` rows, and those tokens.
fn steps_that_fit(steps: Steps, first: usize, most: usize) -> (usize, Range<usize>) {
    let (mut end, mut tokens) = (first + 1, steps.rows(first));
    while end < steps.count() && tokens.len() + steps.rows(end).len() <= most {
        let more = steps.rows(end);
        tokens = tokens.start.min(more.start)..tokens.end.max(more.end);
        end += 1;
    }
    (end, tokens)
}

/// `dropped = hidden * mask`.
fn drop_out(mut dropped: MatMut, hidden: Mat, mask: Option<Mat>) {
    dropped.copy_from(hidden);
    if let Some(mask) = mask {
        combine_matrices(Binary::Mul, &mut dropped, mask);
    }
}

/// What the tasks of a time loop have in common. A task writes only to its own [`Area`], and reads
/// other columns only where an earlier round wrote them.
///
/// The unsafe methods have one condition: of this group's tasks, only others of the same round may
/// be running.
struct TimeLoop<'a> {
    direction: &'a Direction<'a>,
    panels: PhasePanels<'a>,
    /// For each phase, the units at whose multiples tasks may divide its columns.
    grains: [usize; MAX_PHASES],
    slot_count: usize,
    from_zero: bool,
    save: bool,
    /// The token in the first row of `slots`.
    first_token: usize,
    slots: SharedMat<'a>,
    sums: SharedMat<'a>,
    dropped: [SharedMat<'a>; 2],
    state: StateParts<SharedMat<'a>>,
    output: SharedMat<'a>,
    cells: Option<SharedMat<'a>>,
}

impl<'a> TimeLoop<'a> {
    fn slot_rows(&self, tokens: &Range<usize>) -> Range<usize> {
        tokens.start - self.first_token..tokens.end - self.first_token
    }

    #[expect(unsafe_code)]
    unsafe fn run(&self, step: usize, round: Round, task: &Task) {
        let direction = self.direction;
        let phase = &direction.phases()[round.phase];
        let reach = if round.product { Reach::Unit } else { Reach::Row };
        let (width, grain) = (direction.width(phase), self.grains[round.phase]);
        let Some(area) = task.area(direction.steps, step, reach, width, grain) else { return };
        // SAFETY: the caller's promise, passed on.
        unsafe {
            if round.product {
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
        let cols = sum_cols(phase, area);
        let Range { start, mut end } = area.sequences;
        // SAFETY: the sums are this task's own. This round writes to the other copy of `dropped`,
        // and `block` keeps the equations from writing to the operand's slot.
        unsafe {
            let operand = match phase.operand {
                Operand::State => {
                    if self.from_zero {
                        end = steps.rows_before(area.step).len().clamp(start, end);
                        self.sums.write(end..area.sequences.end, cols.clone()).fill(0.0);
                    }
                    self.dropped[area.step % 2].read(start..end, 0..shape.outputs)
                }
                Operand::Slot(slot) => {
                    let slot = self.direction.slot_cols(slot, self.panels.of(index).depth());
                    self.slots.read(self.slot_rows(&area.tokens), slot)
                }
            };
            let sums = self.sums.write(start..end, cols.clone());
            product_block(sums, Start::Zero, operand, self.panels.of(index), 0, cols, &[]);
        }
    }

    /// The area of each matrix that a phase's equations may use.
    #[expect(unsafe_code)]
    unsafe fn block(&self, index: usize, area: &Area) -> ForwardBlock<'a> {
        let (direction, phase) = (self.direction, &self.direction.phases()[index]);
        let Area { step, sequences, tokens, cols } = area;
        let (width, units) = (direction.width(phase), direction.shape.units);
        let slots = self.slots.block(self.slot_rows(tokens), cols.start..self.slots.cols());
        let result = match direction.phases().get(index + 1).and_then(|next| next.operand.slot()) {
            Some(slot) => slots.block(0..tokens.len(), direction.slot_cols(slot, cols.len())),
            None => self.output.block(tokens.clone(), cols.clone()),
        };
        // The equations get only those parts of the state that are as wide as their result.
        let own = |part: SharedMat<'a>| {
            (part.cols() == width).then(|| part.block(sequences.clone(), cols.clone()))
        };
        let cell = own(self.state.cell).filter(|_| index == 0);
        let kept_cell = direction.masks.zoneout.cell.filter(|_| cell.is_some());
        let bias = phase.bias.and_then(|bias| direction.vector(bias)).map(|bias| {
            let rows = direction.weight_rows(phase, &phase.gates);
            Mat::new(&bias[rows], phase.gates.len(), width).col_block(cols.clone())
        });
        ForwardBlock {
            direction,
            first_col: cols.start,
            result,
            slots,
            units,
            slot_count: self.slot_count,
            operand_slot: phase.operand.slot(),
            save: self.save,
            sums: self.sums.block(sequences.clone(), sum_cols(phase, area)),
            gates: phase.gates.len(),
            bias,
            hidden: own(self.state.hidden),
            dropped: own(self.dropped[step % 2]),
            cell,
            kept_cell: kept_cell.map(|kept| kept.block(tokens.clone(), cols.clone())),
        }
    }

    /// Makes the step's output, after any zoneout, the hidden state.
    #[expect(unsafe_code)]
    unsafe fn end_step(&self, Area { step, sequences, tokens, cols }: &Area) {
        let masks = &self.direction.masks;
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
    phase.gates.len() * area.cols.start..phase.gates.len() * gate_columns(area.cols.end)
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
