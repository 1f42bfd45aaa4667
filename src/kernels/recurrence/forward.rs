//! The forward time loop.

use std::ops::Range;

use fearless_simd::Simd;

use super::cells::{Carry, Equations, GruResetFirst, MAX_GATES, with_equations};
use super::walk::Task;
use super::{Cell, Masks, Saved, Walk, load_or_zero, piece_of};
use crate::kernels::isa::{Span, Vector, lanes};
use crate::kernels::math::{flush, mix};
use crate::kernels::matrix::{Piece, Shared};
use crate::kernels::panels::{gate_columns, gate_grain, panel_width};
use crate::kernels::product::{product_block, product_on};
use crate::kernels::{Mat, MatMut, Panels, Sheet, Start};

/// Floats of input sums that are computed ahead of the loop at a time, so that they stay in cache.
const AHEAD_FLOATS: usize = 1 << 16;
/// Fewer rows than this would not repay reading the input weights again.
const AHEAD_ROWS: usize = 96;

/// The operands of a forward pass. Weights are transposed.
pub struct Forward<'a> {
    pub weight_ih: &'a Panels,
    /// The gates that multiply the state itself, [interleaved](Panels::of_gates).
    pub weight_hh: &'a Panels,
    /// The projection, or the candidate's recurrent weights in a GRU that resets first.
    pub second_weight: Option<&'a Panels>,
    pub bias_ih: Option<&'a [f32]>,
    pub bias_hh: Option<&'a [f32]>,
    pub masks: Masks<'a>,
    /// `[N, I]`.
    pub input: Mat<'a>,
    /// `[N, P]`.
    pub output: MatMut<'a>,
    /// `[N, H]`: the cell state after every step, if wanted.
    pub memories: Option<MatMut<'a>>,
    /// `[B, P]`, which goes from the initial to the final state.
    pub hidden: MatMut<'a>,
    /// `[B, H]` likewise, or no columns for a cell without memory.
    pub memory: MatMut<'a>,
    /// Whether `hidden` starts as zeros, so that a sequence's first step needs no recurrent product.
    pub from_zero: bool,
}

/// The buffers of a forward pass. Another pass of the same size allocates nothing.
#[derive(Default)]
pub struct Workspace {
    pub saved: Saved,
    /// The recurrent sums of the first product, and of a GRU's second.
    sums: [Sheet; 2],
    /// Two copies of the hidden state: a step multiplies one and fills the other.
    fed: [Sheet; 2],
}

/// Runs one direction. With `save`, it leaves what the backward pass needs in the workspace.
pub fn forward(walk: Walk, pass: Forward, space: &mut Workspace, save: bool) {
    let tokens = walk.tokens();
    let units = walk.units;
    let batch = pass.hidden.rows();
    let sums = walk.cell.gates() * units;
    let ahead = (AHEAD_FLOATS / sums).max(AHEAD_ROWS * walk.threads).max(batch);
    let held = if save { tokens } else { tokens.min(ahead) };
    let two_phases = pass.second_weight.is_some();
    space.saved.slots.resize(held, if save { walk.cell.slots() * units } else { sums });
    space.saved.inner.resize(if two_phases { held } else { 0 }, units);
    space.sums[0].resize(batch, pass.weight_hh.cols());
    space.sums[1]
        .resize(if walk.cell == Cell::GruResetFirst { batch } else { 0 }, gate_columns(units));
    for fed in &mut space.fed {
        fed.resize(batch, walk.width);
        feed(fed.view_mut(), pass.hidden.view(), pass.masks.state);
    }
    let mut stepper = Stepper {
        walk,
        save,
        from_zero: pass.from_zero,
        first_held: 0,
        weight_hh: pass.weight_hh,
        second_weight: pass.second_weight,
        bias_hh: pass.bias_hh,
        masks: pass.masks,
        output: pass.output.share(),
        memories: pass.memories.map(MatMut::share),
        hidden: pass.hidden.share(),
        memory: pass.memory.share(),
        fed: space.fed.each_mut().map(|fed| fed.view_mut().share()),
        sums: space.sums.each_mut().map(|sums| sums.view_mut().share()),
        slots: space.saved.slots.view_mut().share(),
        inner: space.saved.inner.view_mut().share(),
    };
    let (phases_per_step, mut turn) = (1 + usize::from(two_phases), 0);
    while turn < walk.steps() {
        let (turns, rows) = stretch(&walk, turn, ahead);
        stepper.first_held = if save { 0 } else { rows.start };
        // SAFETY: no step is running.
        let input_sums = unsafe { stepper.slots.write(stepper.held(&rows), 0..sums) };
        let (bias, input) = (Start::bias(pass.bias_ih), pass.input.row_block(rows));
        product_on(walk.threads, input_sums, bias, input, pass.weight_ih);
        // SAFETY: the schedule gives each task its own sequences or columns, phase after phase.
        walk.schedule(
            turn..turn + turns,
            turns * phases_per_step,
            pass.weight_hh,
            |phase, task| unsafe {
                match phase % phases_per_step {
                    0 => stepper.first_phase(turn + phase / phases_per_step, task),
                    _ => stepper.second_phase(turn + phase / phases_per_step, task),
                }
            },
        );
        turn += turns;
    }
}

/// How many turns from `first` fit in `most` rows, and those rows.
fn stretch(walk: &Walk, first: usize, most: usize) -> (usize, Range<usize>) {
    let start = walk.rows(first);
    let spans = (first..walk.steps())
        .map(|turn| walk.rows(turn))
        .map(|rows| rows.start.min(start.start)..rows.end.max(start.end));
    (1..).zip(spans).take_while(|(_, rows)| rows.len() <= most).last().expect("one step fits")
}

/// `fed = hidden * mask`.
fn feed(mut fed: MatMut, hidden: Mat, mask: Option<Mat>) {
    fed.copy_from(hidden);
    mask.inspect(|&mask| fed.combine(mask, |h, factor| h * factor));
}

/// The matrices that the threads of a time loop share. Each task writes only its own sequences and
/// columns, and reads other columns only where an earlier phase wrote them.
///
/// Every method is unsafe for one reason: only other tasks of the same phase may run meanwhile.
struct Stepper<'a> {
    walk: Walk<'a>,
    save: bool,
    from_zero: bool,
    /// The token in the first row of `slots` and `inner`.
    first_held: usize,
    weight_hh: &'a Panels,
    second_weight: Option<&'a Panels>,
    bias_hh: Option<&'a [f32]>,
    masks: Masks<'a>,
    output: Shared<'a>,
    memories: Option<Shared<'a>>,
    hidden: Shared<'a>,
    memory: Shared<'a>,
    fed: [Shared<'a>; 2],
    sums: [Shared<'a>; 2],
    slots: Shared<'a>,
    inner: Shared<'a>,
}

/// A task's part of one step.
struct Part {
    turn: usize,
    live: Range<usize>,
    rows: Range<usize>,
    cols: Range<usize>,
    /// The end of `cols` in whole vectors.
    padded_end: usize,
}

/// Recurrent sums, [interleaved](Panels::of_gates) from a count of gates.
#[derive(Clone, Copy)]
struct Sums<'a>(Piece<'a>, usize);

impl Sums<'_> {
    /// # Safety
    /// The sums must reach to the span's units.
    #[inline(always)]
    unsafe fn load<S: Simd>(self, span: Span<S>, gate: usize) -> Vector<S> {
        let start = span.start * self.1 + gate * lanes::<S>();
        // SAFETY: each gate is padded to whole vectors.
        unsafe { self.0.load(Span { start, len: lanes::<S>(), ..span }) }
    }
}

impl Stepper<'_> {
    fn held(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start - self.first_held..rows.end - self.first_held
    }

    fn part(&self, turn: usize, task: &Task, len: usize, grain: usize) -> Option<Part> {
        let (live, rows) = task.live(&self.walk, turn);
        let cols = task.cols(len, grain);
        let padded_end = gate_columns(cols.end);
        (!live.is_empty() && !cols.is_empty()).then_some(Part {
            turn,
            live,
            rows,
            cols,
            padded_end,
        })
    }

    /// The recurrent product, and then the cell's equations or a GRU's early reset gate.
    unsafe fn first_phase(&self, turn: usize, task: &Task) {
        let Walk { cell, units, width, .. } = self.walk;
        let gates = cell.joint_gates();
        let Some(part) = self.part(turn, task, units, gate_grain(gates)) else { return };
        let cols = gates * part.cols.start..gates * part.padded_end;
        let Range { start, end } = part.live;
        let fresh = if self.from_zero { self.walk.begun(turn).clamp(start, end) } else { end };
        // SAFETY: this phase writes only the other copy in `fed`, and this task's part of the rest.
        unsafe {
            self.sums[0].write(fresh..end, cols.clone()).fill(0.0);
            let fed = self.fed[turn % 2].read(start..fresh, 0..width);
            let sums = self.sums[0].write(start..fresh, cols.clone());
            product_block(sums, Start::Zero, fed, self.weight_hh, 0, cols, &[]);
            if cell == Cell::GruResetFirst {
                return vectorized!(|simd| self.reset(simd, &part));
            }
            with_equations!(cell, |E| vectorized!(|simd| self.activate::<_, E>(simd, &part)));
            if self.second_weight.is_none() {
                self.publish(&part);
            }
        }
    }

    /// An LSTM's projection, or the candidate and equations of a GRU that resets first.
    unsafe fn second_phase(&self, turn: usize, task: &Task) {
        let Some(part) = self.part(turn, task, self.walk.width, panel_width()) else { return };
        let weight = self.second_weight.expect("only a second weight makes this phase");
        let cols = part.cols.clone();
        // SAFETY: this phase only reads `inner` and the first sums, and writes this task's part.
        unsafe {
            let inner = self.inner.read(self.held(&part.rows), 0..self.walk.units);
            if self.walk.cell == Cell::GruResetFirst {
                let cols = cols.start..part.padded_end;
                let sums = self.sums[1].write(part.live.clone(), cols.clone());
                product_block(sums, Start::Zero, inner, weight, 0, cols, &[]);
                vectorized!(|simd| self.activate::<_, GruResetFirst>(simd, &part));
            } else {
                let output = self.output.write(part.rows.clone(), cols.clone());
                product_block(output, Start::Zero, inner, weight, 0, cols, &[]);
            }
            self.publish(&part);
        }
    }

    /// `count` gates' sums of a sequence, from one of the two recurrent products.
    #[inline(always)]
    unsafe fn sums_of(
        &self,
        product: usize,
        count: usize,
        sequence: usize,
        part: &Part,
    ) -> Sums<'_> {
        let (start, end) = (part.cols.start, part.padded_end);
        // SAFETY: the task owns this part.
        Sums(unsafe { self.sums[product].piece(sequence, count * start..count * end) }, count)
    }

    #[inline(always)]
    unsafe fn reset<S: Simd>(&self, simd: S, part: &Part) {
        let bias = self.bias_hh.map(|bias| Piece::of(&bias[part.cols.clone()]));
        for (sequence, held) in part.live.clone().zip(self.held(&part.rows)) {
            // SAFETY: the task owns this part, nothing writes to this turn's copy in `fed`, and
            // every piece is as long as the spans.
            unsafe {
                let x = self.slots.piece(held, part.cols.clone());
                let sums = self.sums_of(0, 2, sequence, part);
                let fed = self.fed[part.turn % 2].piece(sequence, part.cols.clone());
                let inner = self.inner.piece(held, part.cols.clone());
                for_spans!(simd, part.cols.len(), |span| {
                    let mut r = sums.load(span, 0);
                    if let Some(bias) = bias {
                        r += bias.load(span);
                    }
                    inner.store(span, GruResetFirst::reset(simd, x.load(span) + r, fed.load(span)))
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn activate<S: Simd, E: Equations>(&self, simd: S, part: &Part) {
        let (save, units, cols) = (self.save, self.walk.units, &part.cols);
        let projects = E::HAS_MEMORY && self.second_weight.is_some();
        let used = self.walk.blocks(if save { E::SLOTS } else { E::GATES }, cols);
        let bias = self.bias_hh.map(|bias| Piece::of(&bias[self.walk.blocks(E::GATES, cols)]));
        for (sequence, row) in part.live.clone().zip(part.rows.clone()) {
            let held = row - self.first_held;
            // SAFETY: the task owns these units in each matrix and block, and each piece reaches
            // to the last of them in the last block that is used.
            unsafe {
                let slots = self.slots.piece(held, used.clone());
                let joint = self.sums_of(0, E::JOINT_GATES, sequence, part);
                let apart = (E::JOINT_GATES < E::GATES).then(|| self.sums_of(1, 1, sequence, part));
                let h = E::CARRIES_HIDDEN.then(|| self.hidden.piece(sequence, cols.clone()));
                let c = E::HAS_MEMORY.then(|| self.memory.piece(sequence, cols.clone()));
                let (out, out_row) = if projects { (self.inner, held) } else { (self.output, row) };
                let out = out.piece(out_row, cols.clone());
                let keep = piece_of(self.masks.keep_memory, row, cols);
                for_spans!(simd, cols.len(), |span| {
                    let zero = span.splat(0.0);
                    let (mut x, mut r) = ([zero; MAX_GATES], [zero; MAX_GATES]);
                    for gate in 0..E::GATES {
                        x[gate] = slots.load(span.after(gate * units));
                        r[gate] = match apart {
                            Some(apart) if gate >= E::JOINT_GATES => apart.load(span, 0),
                            _ => joint.load(span, gate),
                        };
                        if let Some(bias) = bias {
                            r[gate] += bias.load(span.after(gate * units));
                        }
                    }
                    let state = Carry { h: load_or_zero(h, span), c: load_or_zero(c, span) };
                    let (mut next, saved) = E::forward(simd, x, r, state);
                    out.store(span, flush(simd, next.h));
                    if let Some(c) = c {
                        if let Some(keep) = keep {
                            next.c = mix(simd, keep.load(span), state.c, next.c);
                        }
                        c.store(span, flush(simd, next.c));
                    }
                    for slot in 0..if save { E::SLOTS } else { 0 } {
                        slots.store(span.after(slot * units), saved[slot]);
                    }
                });
            }
        }
        if let Some(memories) = self.memories {
            // SAFETY: the task owns this part.
            unsafe {
                let memory = self.memory.read(part.live.clone(), cols.clone());
                memories.write(part.rows.clone(), cols.clone()).copy_from(memory);
            }
        }
    }

    /// Makes a step's output, after any zoneout, the hidden state.
    unsafe fn publish(&self, Part { turn, live, rows, cols, .. }: &Part) {
        // SAFETY: the task owns this part, and nothing reads the next turn's copy in `fed` yet.
        let (mut output, mut hidden, fed) = unsafe {
            (
                self.output.write(rows.clone(), cols.clone()),
                self.hidden.write(live.clone(), cols.clone()),
                self.fed[(turn + 1) % 2].write(live.clone(), cols.clone()),
            )
        };
        if let Some(keep) = self.masks.keep_hidden {
            for (local, row) in rows.clone().enumerate() {
                let keep = &keep.row(row)[cols.clone()];
                let old = hidden.row(local);
                let new = output.row(local);
                vectorized!(|simd| for_spans!(simd, cols.len(), |span| {
                    let mixed = mix(simd, span.load(keep), span.load(old), span.load(new));
                    span.store(new, flush(simd, mixed))
                }));
            }
        }
        hidden.copy_from(output.view());
        feed(
            fed,
            output.view(),
            self.masks.state.map(|mask| mask.block(live.clone(), cols.clone())),
        );
    }
}
