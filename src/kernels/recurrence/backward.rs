//! The backward time loop. It holds only the recurrence: the gradients of the input and of the
//! weights are large products over what it leaves in [`Saved`].

use std::ops::Range;

use fearless_simd::Simd;

use super::cells::{Carry, Equations, MAX_GATES, MAX_SLOTS, with_equations};
use super::{Saved, Sheet, Walk, share_of};
use crate::kernels::elementwise::add_scaled;
use crate::kernels::math::flush;
use crate::kernels::matrix::Shared;
use crate::kernels::parallel::for_phases;
use crate::kernels::product::product_block;
use crate::kernels::{Mat, MatMut, Panels, Start};

/// The operands of a backward pass.
pub struct Backward<'a> {
    pub weight_hh: &'a Panels,
    pub weight_hr: Option<&'a Panels>,
    pub saved: &'a mut Saved,
    /// `[N, P]`.
    pub d_output: Mat<'a>,
    /// `[B, P]`, which goes from the gradient of the final state to that of the initial one.
    pub d_hidden: MatMut<'a>,
    /// `[B, H]` likewise, or no columns for a cell without memory.
    pub d_memory: MatMut<'a>,
}

/// Runs one direction. Returns the `[N, P]` gradient of the projection's result, if there is one.
pub fn backward(walk: Walk, pass: Backward) -> Option<Sheet> {
    let (batch, width, projects) =
        (pass.d_hidden.rows(), pass.d_hidden.cols(), pass.weight_hr.is_some());
    let mut d_projected = Sheet::stale(if projects { walk.tokens() } else { 0 }, width);
    let mut d_unprojected = Sheet::stale(if projects { batch } else { 0 }, walk.units);
    let stepper = Stepper {
        walk,
        width,
        shares: walk.shares(width),
        weight_hh: pass.weight_hh,
        weight_hr: pass.weight_hr,
        previous: pass.saved.previous.view(),
        d_output: pass.d_output,
        slots: pass.saved.slots.view_mut().share(),
        d_hidden: pass.d_hidden.share(),
        d_memory: pass.d_memory.share(),
        d_projected: d_projected.view_mut().share(),
        d_unprojected: d_unprojected.view_mut().share(),
    };
    let phases_per_step = 1 + usize::from(projects);
    // SAFETY: `for_phases` runs each share of a phase once, after the whole phase before it.
    for_phases(walk.steps() * phases_per_step + 1, stepper.shares, |phase, share| unsafe {
        let remaining = walk.steps() - phase / phases_per_step;
        match phase % phases_per_step {
            0 => stepper.recur(remaining, share),
            _ => stepper.unproject(remaining - 1, share),
        }
    });
    projects.then_some(d_projected)
}

/// The matrices that the threads of a time loop share. Each share of a phase writes only its own
/// columns, and reads others' only where an earlier phase wrote them.
struct Stepper<'a> {
    walk: Walk<'a>,
    width: usize,
    shares: usize,
    weight_hh: &'a Panels,
    weight_hr: Option<&'a Panels>,
    previous: Mat<'a>,
    d_output: Mat<'a>,
    slots: Shared<'a>,
    d_hidden: Shared<'a>,
    d_memory: Shared<'a>,
    d_projected: Shared<'a>,
    d_unprojected: Shared<'a>,
}

impl Stepper<'_> {
    /// Takes the gradient back through the recurrent product of `turn`, and on into the turn before.
    ///
    /// # Safety
    /// Only other shares of this same call may run meanwhile.
    unsafe fn recur(&self, turn: usize, share: usize) {
        let (cell, hidden, cols) =
            (self.walk.cell, self.walk.units, share_of(self.width, self.shares, share));
        // SAFETY: this phase only reads the slots of `turn`, and writes the columns of its own share.
        unsafe {
            if turn < self.walk.steps() {
                let rows = self.walk.rows(turn);
                for (gates, slot) in cell.recurrent_runs() {
                    let d_sums =
                        self.slots.read(rows.clone(), slot * hidden..(slot + gates.len()) * hidden);
                    let d_hidden = self.d_hidden.write(0..rows.len(), cols.clone());
                    product_block(
                        d_hidden,
                        Start::Output,
                        d_sums,
                        self.weight_hh,
                        gates.start * hidden,
                        cols.clone(),
                    );
                }
            }
            let Some(rows) = turn.checked_sub(1).map(|earlier| self.walk.rows(earlier)) else {
                return;
            };
            let mut d_hidden = self.d_hidden.write(0..rows.len(), cols.clone());
            for (sequence, row) in rows.clone().enumerate() {
                add_scaled(d_hidden.row(sequence), 1.0, &self.d_output.row(row)[cols.clone()]);
            }
            if self.weight_hr.is_some() {
                self.d_projected.write(rows.clone(), cols).copy_from(d_hidden.view());
                (0..rows.len()).for_each(|sequence| d_hidden.row(sequence).fill(0.0));
            } else {
                self.differentiate(self.d_hidden, &rows, &cols);
            }
        }
    }

    /// Takes the gradient back through the LSTM's projection and its cell, for one share of the units.
    ///
    /// # Safety
    /// Only other shares of this same call may run meanwhile.
    unsafe fn unproject(&self, turn: usize, share: usize) {
        let (rows, units) = (self.walk.rows(turn), share_of(self.walk.units, self.shares, share));
        let weight = self.weight_hr.expect("only a layer with a projection has this phase");
        // SAFETY: this phase only reads `d_projected`, and writes the columns of its own units.
        unsafe {
            let d_projected = self.d_projected.read(rows.clone(), 0..self.width);
            let d_unprojected = self.d_unprojected.write(0..rows.len(), units.clone());
            product_block(d_unprojected, Start::Zero, d_projected, weight, 0, units.clone());
            self.differentiate(self.d_unprojected, &rows, &units);
        }
    }

    /// The cell's backward equations, given the gradient `d_cell` of its output.
    ///
    /// # Safety
    /// Nothing else may touch the columns of `units` in these rows meanwhile.
    unsafe fn differentiate(&self, d_cell: Shared, rows: &Range<usize>, units: &Range<usize>) {
        with_equations!(self.walk.cell, |E| {
            // SAFETY: the caller's promise, passed on.
            vectorized!(|simd| unsafe {
                self.differentiate_with::<_, E>(simd, d_cell, rows, units)
            })
        });
    }

    #[inline(always)]
    unsafe fn differentiate_with<S: Simd, E: Equations>(
        &self,
        simd: S,
        d_cell: Shared,
        rows: &Range<usize>,
        units: &Range<usize>,
    ) {
        for (sequence, row) in rows.clone().enumerate() {
            // SAFETY: the caller owns these columns, and each slice below is of a different place.
            let (mut slots, dh, dc) = unsafe {
                (
                    self.slots.pieces::<MAX_SLOTS>(row, E::SLOTS, self.walk.units, units),
                    d_cell.piece_if(true, sequence, units),
                    self.d_memory.piece_if(E::HAS_MEMORY, sequence, units),
                )
            };
            let h = if E::CARRIES_HIDDEN { &self.previous.row(row)[units.clone()] } else { &[] };
            for_spans!(simd, units.len(), |span| {
                let zero = span.splat(0.0);
                let mut saved = [zero; MAX_SLOTS];
                for slot in 0..E::SLOTS {
                    saved[slot] = span.load(slots[slot]);
                }
                let d =
                    Carry { h: span.load(dh), c: if E::HAS_MEMORY { span.load(dc) } else { zero } };
                let (d, d_sums) = E::backward(
                    simd,
                    saved,
                    if E::CARRIES_HIDDEN { span.load(h) } else { zero },
                    d,
                );
                span.store(dh, flush(simd, d.h));
                if E::HAS_MEMORY {
                    span.store(dc, flush(simd, d.c));
                }
                for (slot, value) in slots.iter_mut().zip(d_sums).take(E::SLOTS.min(MAX_GATES)) {
                    span.store(slot, flush(simd, value));
                }
            });
        }
    }
}
