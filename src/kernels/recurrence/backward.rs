//! The backward time loop. It holds only the recurrence: the gradients of the input and of the
//! weights are large products over what it leaves in [`Saved`].

use std::ops::Range;

use fearless_simd::Simd;

use super::cells::{Carry, Equations, GruResetFirst, MAX_GATES, MAX_SLOTS, with_equations};
use super::walk::Task;
use super::{Cell, Masks, Saved, Walk, load_or_zero, piece_of};
use crate::kernels::lookahead::Region;
use crate::kernels::math::flush;
use crate::kernels::matrix::{Piece, Shared};
use crate::kernels::panels::panel_width;
use crate::kernels::product::product_block;
use crate::kernels::{Mat, MatMut, Panels, Sheet, Start};

/// The operands of a backward pass.
pub struct Backward<'a> {
    pub weight_hh: &'a Panels,
    pub weight_hr: Option<&'a Panels>,
    pub masks: Masks<'a>,
    pub saved: &'a mut Saved,
    /// The forward pass's `[N, P]` output and `[B, P]` initial state.
    pub states: [Mat<'a>; 2],
    /// `[N, P]`, or `None` for zeros.
    pub d_output: Option<Mat<'a>>,
    /// `[N, H]`: the gradient of the cell state after every step, or `None` for zeros.
    pub d_memories: Option<Mat<'a>>,
    /// `[B, P]`, which goes from the gradient of the final state to that of the initial one.
    pub d_hidden: MatMut<'a>,
    /// `[B, H]` likewise, or no columns for a cell without memory.
    pub d_memory: MatMut<'a>,
}

/// Runs one direction. Returns the `[N, P]` gradient of the projection's result, if there is one.
pub fn backward(walk: Walk, pass: Backward) -> Option<Sheet> {
    let (batch, projects) = (pass.d_hidden.rows(), pass.weight_hr.is_some());
    let mut d_projected = Sheet::stale(if projects { walk.tokens() } else { 0 }, walk.width);
    let mut d_inner = Sheet::stale(batch, walk.units);
    let mut aside = Sheet::stale(batch, walk.width);
    let stepper = Stepper {
        walk,
        weight_hh: pass.weight_hh,
        weight_hr: pass.weight_hr,
        masks: pass.masks,
        states: pass.states,
        d_output: pass.d_output,
        d_memories: pass.d_memories,
        slots: pass.saved.slots.view_mut().share(),
        d_hidden: pass.d_hidden.share(),
        d_memory: pass.d_memory.share(),
        d_projected: d_projected.view_mut().share(),
        d_inner: d_inner.view_mut().share(),
        aside: aside.view_mut().share(),
    };
    let phases_per_step = 1 + usize::from(projects || walk.cell == Cell::GruResetFirst);
    let phases = walk.steps() * phases_per_step + 1;
    // SAFETY: the schedule gives each task its own sequences or columns, phase after phase.
    walk.schedule(0..walk.steps(), phases, pass.weight_hh, |phase, task| unsafe {
        let turn = walk.steps() - phase / phases_per_step;
        match phase % phases_per_step {
            0 => {
                stepper.through_product(turn, task);
                turn.checked_sub(1).inspect(|&earlier| stepper.through_output(earlier, task));
            }
            _ => stepper.through_second_product(turn - 1, task),
        }
    });
    projects.then_some(d_projected)
}

/// The matrices that the threads of a time loop share. Each task writes only its own sequences and
/// columns, and reads other columns only where an earlier phase wrote them.
///
/// Every method is unsafe for one reason: only other tasks of the same phase may run meanwhile.
struct Stepper<'a> {
    walk: Walk<'a>,
    weight_hh: &'a Panels,
    weight_hr: Option<&'a Panels>,
    masks: Masks<'a>,
    states: [Mat<'a>; 2],
    d_output: Option<Mat<'a>>,
    d_memories: Option<Mat<'a>>,
    slots: Shared<'a>,
    d_hidden: Shared<'a>,
    d_memory: Shared<'a>,
    d_projected: Shared<'a>,
    /// `[B, H]`: the gradient of the input of a step's second product.
    d_inner: Shared<'a>,
    /// `[B, P]`: a term of `d_hidden` that a mask keeps apart for a moment.
    aside: Shared<'a>,
}

impl Stepper<'_> {
    /// What a turn reads before its product. The forward pass left it long ago.
    fn needs(&self, turn: usize, task: &Task) -> [Region; MAX_SLOTS + 2] {
        let Walk { cell, units, width, .. } = self.walk;
        let rows = task.live(&self.walk, turn).1;
        let [own, outputs] = [units, width].map(|len| task.cols(len, panel_width()));
        let mut regions = [Region::default(); MAX_SLOTS + 2];
        for slot in 0..cell.slots() {
            regions[slot] =
                self.slots.region(rows.clone(), slot * units + own.start..slot * units + own.end);
        }
        if let Some(d_output) = self.d_output {
            regions[MAX_SLOTS] = d_output.block(rows, outputs.clone()).into();
        }
        if turn > 0 && with_equations!(cell, |E| E::CARRIES_HIDDEN) {
            let earlier = task.live(&self.walk, turn - 1).1;
            regions[MAX_SLOTS + 1] = self.states[0].block(earlier, outputs).into();
        }
        regions
    }

    /// Adds what flows back through the recurrent product of `turn` to the state's gradient.
    unsafe fn through_product(&self, turn: usize, task: &Task) {
        if turn == self.walk.steps() {
            return;
        }
        let Walk { cell, units, width, .. } = self.walk;
        let (live, rows) = task.live(&self.walk, turn);
        let cols = task.cols(width, panel_width());
        let needs =
            turn.checked_sub(1).map(|earlier| self.needs(earlier, task)).unwrap_or_default();
        // SAFETY: this phase only reads the slots of `turn`, and writes this task's part.
        unsafe {
            let mut d_hidden = self.d_hidden.write(live.clone(), cols.clone());
            for (gates, slot) in cell.joint_runs() {
                let soon = if slot == 0 { &needs[..] } else { &[] };
                let d_sums =
                    self.slots.read(rows.clone(), slot * units..(slot + gates.len()) * units);
                let multiply = |out: MatMut, start| {
                    product_block(
                        out,
                        start,
                        d_sums,
                        self.weight_hh,
                        gates.start * units,
                        cols.clone(),
                        soon,
                    )
                };
                let Some(mask) = self.masks.state else {
                    multiply(d_hidden.reborrow(), Start::Output);
                    continue;
                };
                let mut d_fed = self.aside.write(live.clone(), cols.clone());
                multiply(d_fed.reborrow(), Start::Zero);
                d_fed.combine(mask.block(live.clone(), cols.clone()), |d, factor| d * factor);
                d_hidden.combine(d_fed.view(), |sum, d| sum + d);
            }
        }
    }

    /// Takes the gradient of a turn's output back through zoneout, and then through the cell unless
    /// a projection lies between.
    unsafe fn through_output(&self, turn: usize, task: &Task) {
        let (live, rows) = task.live(&self.walk, turn);
        let cols = task.cols(self.walk.width, panel_width());
        let keep = self.masks.keep_hidden.map(|keep| keep.block(rows.clone(), cols.clone()));
        // SAFETY: this task owns this part, and no view of `d_hidden` lives across `differentiate`.
        unsafe {
            let d_hidden = || self.d_hidden.write(live.clone(), cols.clone());
            let mut d_kept = self.aside.write(live.clone(), cols.clone());
            if let Some(d_output) = self.d_output {
                d_hidden().combine(d_output.block(rows.clone(), cols.clone()), |sum, d| sum + d);
            }
            if let Some(keep) = keep {
                d_kept.copy_from(d_hidden().view());
                d_kept.combine(keep, |d, keep| d * keep);
                d_hidden().combine(keep, |d, keep| d * (1.0 - keep));
            }
            if self.weight_hr.is_some() {
                self.d_projected.write(rows, cols.clone()).copy_from(d_hidden().view());
                d_hidden().fill(0.0);
            } else {
                self.differentiate(self.d_hidden, turn, task, &cols);
            }
            keep.inspect(|_| d_hidden().combine(d_kept.view(), |sum, d| sum + d));
        }
    }

    /// Takes the gradient back through an LSTM's projection and cell, or through the candidate's
    /// product and the reset gate of a GRU that resets first.
    unsafe fn through_second_product(&self, turn: usize, task: &Task) {
        let Walk { units, width, .. } = self.walk;
        let (live, rows) = task.live(&self.walk, turn);
        let cols = task.cols(units, panel_width());
        // SAFETY: this phase only reads `d_projected` and the candidate's slot, and writes this task's part.
        unsafe {
            let d_inner = self.d_inner.write(live, cols.clone());
            if let Some(weight) = self.weight_hr {
                let d_projected = self.d_projected.read(rows, 0..width);
                product_block(d_inner, Start::Zero, d_projected, weight, 0, cols.clone(), &[]);
                self.differentiate(self.d_inner, turn, task, &cols);
            } else {
                let d_candidate = self.slots.read(rows, 2 * units..3 * units);
                product_block(
                    d_inner,
                    Start::Zero,
                    d_candidate,
                    self.weight_hh,
                    2 * units,
                    cols.clone(),
                    &[],
                );
                vectorized!(|simd| self.through_reset(simd, turn, task, &cols));
            }
        }
    }

    #[inline(always)]
    unsafe fn through_reset<S: Simd>(
        &self,
        simd: S,
        turn: usize,
        task: &Task,
        units: &Range<usize>,
    ) {
        let (live, rows) = task.live(&self.walk, turn);
        for (sequence, row) in live.zip(rows) {
            let h = Piece::of(&self.walk.previous(turn, sequence, self.states)[units.clone()]);
            let mask = piece_of(self.masks.state, sequence, units);
            // SAFETY: the task owns this part, and every piece is as long as the spans.
            unsafe {
                let slot = self.slots.piece(row, units.clone());
                let d_inner = self.d_inner.piece(sequence, units.clone());
                let d_hidden = self.d_hidden.piece(sequence, units.clone());
                for_spans!(simd, units.len(), |span| {
                    let factor =
                        if let Some(mask) = mask { mask.load(span) } else { span.splat(1.0) };
                    let (reset, fed) = (slot.load(span), h.load(span) * factor);
                    let (d_sum, d_fed) =
                        GruResetFirst::reset_backward(simd, reset, fed, d_inner.load(span));
                    slot.store(span, flush(simd, d_sum));
                    d_hidden.store(span, d_hidden.load(span) + d_fed * factor)
                });
            }
        }
    }

    /// The cell's backward equations, given the gradient `d_cell` of its output.
    unsafe fn differentiate(&self, d_cell: Shared, turn: usize, task: &Task, units: &Range<usize>) {
        with_equations!(self.walk.cell, |E| {
            // SAFETY: the caller's promise, passed on.
            vectorized!(|simd| unsafe {
                self.differentiate_with::<_, E>(simd, d_cell, turn, task, units)
            })
        });
    }

    #[inline(always)]
    unsafe fn differentiate_with<S: Simd, E: Equations>(
        &self,
        simd: S,
        d_cell: Shared,
        turn: usize,
        task: &Task,
        units: &Range<usize>,
    ) {
        let (live, rows) = task.live(&self.walk, turn);
        let block = self.walk.units;
        for (sequence, row) in live.zip(rows) {
            let previous = || &self.walk.previous(turn, sequence, self.states)[units.clone()];
            let h = E::CARRIES_HIDDEN.then(|| Piece::of(previous()));
            let d_step = piece_of(self.d_memories, row, units);
            let keep = piece_of(self.masks.keep_memory, row, units);
            // SAFETY: the task owns these units in each matrix and block, and each piece reaches
            // to the last of them in the last block.
            unsafe {
                let slots = self.slots.piece(row, self.walk.blocks(E::SLOTS, units));
                let dh = d_cell.piece(sequence, units.clone());
                let dc = E::HAS_MEMORY.then(|| self.d_memory.piece(sequence, units.clone()));
                for_spans!(simd, units.len(), |span| {
                    let mut saved = [span.splat(0.0); MAX_SLOTS];
                    for slot in 0..E::SLOTS {
                        saved[slot] = slots.load(span.after(slot * block));
                    }
                    let d_next = load_or_zero(dc, span) + load_or_zero(d_step, span);
                    let d_kept = match keep {
                        Some(keep) => d_next * keep.load(span),
                        None => span.splat(0.0),
                    };
                    let d = Carry { h: dh.load(span), c: d_next - d_kept };
                    let (d, d_sums) = E::backward(simd, saved, load_or_zero(h, span), d);
                    dh.store(span, flush(simd, d.h));
                    if let Some(dc) = dc {
                        dc.store(span, flush(simd, d.c + d_kept));
                    }
                    for slot in 0..E::SLOTS.min(MAX_GATES) {
                        slots.store(span.after(slot * block), flush(simd, d_sums[slot]));
                    }
                });
            }
        }
    }
}
