//! The forward time loop: its buffers, and when the input is projected.

use std::ops::Range;

use super::direction::Direction;
use super::forward_step::{TimeLoop, drop_out};
use super::repeats::Repeats;
use super::schedule::{Rounds, stays_cached};
use super::steps::Steps;
use crate::Result;
use crate::cell::{BIAS_IH, MAX_PHASES, Size, WEIGHT_IH};
use crate::cpu::matmul::{Layout, Start, gate_grain, product};
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::threads::Threads;
use crate::layer_shape::{LayerShape, StateParts};

/// Floats of the input's projection that are computed ahead of the loop at a time, so that they stay
/// in cache.
const AHEAD_FLOATS: usize = 1 << 16;
/// Fewer rows than this for each thread would not repay reading the input weights again.
const AHEAD_ROWS: usize = 96;
/// Rows in a thread's mean step from which it projects their input in that step. It then waits for no
/// other thread, and reads the projection from its own cache.
const IN_STEP_ROWS: usize = 12;

/// The data of a forward pass.
pub struct Forward<'a> {
    /// `[N, I]`.
    pub input: Mat<'a>,
    /// Whether `input` is `[N, G·H]`, and has been through [`project`].
    pub is_projected: bool,
    /// `[N, P]`.
    pub output: MatMut<'a>,
    /// `[N, H]`: the cell state after every step, if wanted.
    pub cells: Option<MatMut<'a>>,
    /// It goes from the initial to the final state. A part that the cell lacks has no columns.
    pub state: StateParts<MatMut<'a>>,
    /// Whether the hidden state starts as zeros, so that a sequence's first step needs no product.
    pub from_zero: bool,
    /// Whether a single step looks for sequences with the same state. Sharing their product allocates.
    pub seeks_repeats: bool,
    /// Whether to keep every token's slots for the backward pass.
    pub save: bool,
}

/// The buffers of a forward pass. Another pass of the same size uses them again.
#[derive(Default)]
pub struct Workspace {
    /// A row for each token if they are saved, and otherwise for those that are projected ahead.
    pub slots: MatBuf,
    /// The sums of the current phase's product.
    sums: MatBuf,
    /// The hidden state after any state dropout. A step multiplies one copy and fills the other.
    dropped: [MatBuf; 2],
}

impl Workspace {
    /// Makes room for inference on any pack up to these sizes.
    pub fn reserve(
        &mut self,
        threads: Threads,
        shape: LayerShape,
        batch: usize,
        tokens: usize,
    ) -> Result<()> {
        let slot_rows = tokens.min(rows_ahead(threads, shape, batch));
        self.slots.resize(slot_rows, shape.cell.inference_slots() * shape.units)?;
        self.sums.resize(batch, shape.size(Size::AllGates))?;
        self.dropped.iter_mut().try_for_each(|dropped| dropped.resize(batch, shape.outputs))
    }
}

/// The most tokens whose input is projected at a time.
fn rows_ahead(threads: Threads, shape: LayerShape, batch: usize) -> usize {
    (AHEAD_FLOATS / shape.size(Size::AllGates)).max(AHEAD_ROWS * threads.count()).max(batch)
}

pub fn forward(direction: &Direction, pass: Forward, space: &mut Workspace) -> Result<()> {
    let Direction { shape, steps, threads, .. } = *direction;
    let LayerShape { cell, units, outputs, .. } = shape;
    let input_weights = direction.panels(WEIGHT_IH, Layout::Transposed)?;
    let panels = direction.phase_panels(|phase| direction.gate_layout(phase))?;

    let batch = pass.state.hidden.rows();
    let projects_in_step = !pass.is_projected
        && steps.tokens() >= IN_STEP_ROWS * threads.count() * steps.count()
        && stays_cached(input_weights.bytes() + panels.of(0).bytes())
        && direction.cut_for(0..steps.count(), &panels).parts == 1;
    let rows_ahead = if projects_in_step { batch } else { rows_ahead(threads, shape, batch) };
    let (slot_rows, slot_count) = if pass.save {
        (steps.tokens(), cell.slots)
    } else {
        (steps.tokens().min(rows_ahead), cell.inference_slots())
    };
    space.slots.resize(slot_rows, slot_count * units)?;
    let (mut grains, mut biases) = ([0; MAX_PHASES], [None; MAX_PHASES]);
    for (index, phase) in cell.phases.iter().enumerate() {
        grains[index] = gate_grain(phase.gates.len());
        biases[index] = direction.interleaved_bias(phase)?;
    }
    let widest = (0..cell.phases.len()).map(|phase| panels.of(phase).cols()).max();
    space.sums.resize(batch, widest.unwrap_or(0))?;
    for dropped in &mut space.dropped {
        dropped.resize(batch, outputs)?;
        drop_out(dropped.view_mut(), pass.state.hidden.view(), direction.masks.state);
    }
    let state = space.dropped[0].view().row_block(0..steps.tokens().min(batch));
    let seeks_repeats = pass.seeks_repeats && steps.count() == 1 && !pass.from_zero;
    let repeats = seeks_repeats.then(|| Repeats::find(state)).flatten();
    if let Some(repeats) = &repeats {
        let sums = space.sums.view_mut().block(0..state.rows(), 0..panels.of(0).cols());
        repeats.product(threads, sums, Start::bias(biases[0]), state, panels.of(0))?;
    }

    let time_loop = TimeLoop {
        direction,
        input: pass.input,
        input_weights,
        panels,
        grains,
        biases,
        slot_count,
        from_zero: pass.from_zero,
        has_first_sums: repeats.is_some(),
        save: pass.save,
        first_token: pass.save.then_some(0),
        slots: space.slots.view_mut().into_shared(),
        sums: space.sums.view_mut().into_shared(),
        dropped: space.dropped.each_mut().map(|dropped| dropped.view_mut().into_shared()),
        state: pass.state.map(MatMut::into_shared),
        output: pass.output.into_shared(),
        cells: pass.cells.map(MatMut::into_shared),
    };
    if projects_in_step {
        run_projecting_in_step(&time_loop);
        return Ok(());
    }
    run_projecting_ahead(time_loop, pass.is_projected, rows_ahead)
}

/// Each group must have one part.
fn run_projecting_in_step(time_loop: &TimeLoop) {
    let direction = time_loop.direction;
    let (cell, count) = (direction.shape.cell, direction.steps.count());
    let rounds = Rounds::new(cell, 0..cell.phases.len());
    direction.run(0..count, &time_loop.panels, count, &|step, task| {
        // SAFETY: a group has one task, so its rounds follow each other.
        #[expect(unsafe_code)]
        unsafe {
            time_loop.project(step, task);
            for index in 0..rounds.per_step {
                time_loop.run(step, rounds.get(index).0, task);
            }
        }
    });
}

/// Alternates between one product for up to `rows_ahead` tokens, and the steps of those.
fn run_projecting_ahead(
    mut time_loop: TimeLoop,
    is_projected: bool,
    rows_ahead: usize,
) -> Result<()> {
    let direction = time_loop.direction;
    let (cell, steps) = (direction.shape.cell, direction.steps);
    let rounds = Rounds::new(cell, 0..cell.phases.len());
    let mut first = 0;
    while first < steps.count() {
        let (end, tokens) = steps_that_fit(steps, first, rows_ahead);
        let first_token = if time_loop.save { 0 } else { tokens.start };
        time_loop.first_token = Some(first_token);
        let rows = tokens.start - first_token..tokens.end - first_token;
        // SAFETY: no task is running.
        #[expect(unsafe_code)]
        let mut projected =
            unsafe { time_loop.slots.write(rows, 0..time_loop.input_weights.cols()) };
        if is_projected {
            projected.copy_from(time_loop.input.row_block(tokens));
        } else {
            project(direction, projected, time_loop.input.row_block(tokens))?;
        }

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

/// `projected = input * transpose(weight_ih) + bias_ih`.
pub(super) fn project(direction: &Direction, projected: MatMut, input: Mat) -> Result<()> {
    let weights = direction.panels(WEIGHT_IH, Layout::Transposed)?;
    product(direction.threads, projected, Start::bias(direction.vector(BIAS_IH)), input, weights);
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
