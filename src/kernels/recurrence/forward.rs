//! The forward time loop.

use std::ops::Range;

use fearless_simd::Simd;

use super::cells::{Carry, Equations, MAX_GATES, MAX_SLOTS, with_equations};
use super::{Saved, Sheet, Walk, in_slot, share_of};
use crate::kernels::math::flush;
use crate::kernels::matrix::Shared;
use crate::kernels::parallel::for_phases;
use crate::kernels::product::{product_block, product_on};
use crate::kernels::{Mat, MatMut, Panels, Start};

/// Floats of input sums that are computed ahead of the loop at a time, so that they stay in cache.
const AHEAD_FLOATS: usize = 1 << 17;
/// Fewer rows than this would not repay reading the input weights again.
const AHEAD_ROWS: usize = 192;

/// The operands of a forward pass. Weights are transposed.
pub struct Forward<'a> {
    pub weight_ih: &'a Panels,
    /// One matrix for each gate.
    pub weight_hh: &'a [Panels],
    pub weight_hr: Option<&'a Panels>,
    pub bias_ih: Option<&'a [f32]>,
    pub bias_hh: Option<&'a [f32]>,
    /// `[N, I]`.
    pub input: Mat<'a>,
    /// `[N, P]`.
    pub output: MatMut<'a>,
    /// `[B, P]`, which goes from the initial to the final state.
    pub hidden: MatMut<'a>,
    /// `[B, H]` likewise, or no columns for a cell without memory.
    pub memory: MatMut<'a>,
}

/// Runs one direction. With `save`, returns what the backward pass needs.
pub fn forward(walk: Walk, pass: Forward, save: bool) -> Option<Saved> {
    let (tokens, units, width) = (walk.tokens(), walk.units, pass.hidden.cols());
    let (batch, sums) = (pass.hidden.rows(), walk.cell.gates() * units);
    let ahead = (AHEAD_FLOATS / sums).max(AHEAD_ROWS).max(batch);
    let held = if save { tokens } else { tokens.min(ahead) };
    let mut saved = Saved {
        slots: Sheet::stale(held, if save { walk.cell.slots() * units } else { sums }),
        previous: Sheet::stale(if save { tokens } else { 0 }, width),
        unprojected: Sheet::stale(if pass.weight_hr.is_some() { held } else { 0 }, units),
    };
    let mut recurrent = Sheet::stale(batch, sums);
    let mut fed = [(); 2].map(|()| Sheet::stale(batch, width));
    fed.iter_mut().for_each(|fed| fed.view_mut().copy_from(pass.hidden.view()));
    let mut stepper = Stepper {
        walk,
        width,
        save,
        shares: walk.shares(width),
        first_held: 0,
        weight_hh: pass.weight_hh,
        weight_hr: pass.weight_hr,
        bias_hh: pass.bias_hh,
        output: pass.output.share(),
        hidden: pass.hidden.share(),
        memory: pass.memory.share(),
        fed: fed.each_mut().map(|fed| fed.view_mut().share()),
        recurrent: recurrent.view_mut().share(),
        slots: saved.slots.view_mut().share(),
        previous: saved.previous.view_mut().share(),
        unprojected: saved.unprojected.view_mut().share(),
    };
    let phases_per_step = 1 + usize::from(pass.weight_hr.is_some());
    let mut turn = 0;
    while turn < walk.steps() {
        let (turns, rows) = stretch(&walk, turn, ahead);
        stepper.first_held = if save { 0 } else { rows.start };
        // SAFETY: no step is running.
        let input_sums = unsafe { stepper.slots.write(stepper.held(&rows), 0..sums) };
        product_on(
            walk.threads,
            input_sums,
            Start::bias(pass.bias_ih),
            pass.input.row_block(rows),
            pass.weight_ih,
        );
        // SAFETY: `for_phases` runs each share of a phase once, after the whole phase before it.
        for_phases(turns * phases_per_step, stepper.shares, |phase, share| unsafe {
            match phase % phases_per_step {
                0 => stepper.recur(turn + phase / phases_per_step, share),
                _ => stepper.project(turn + phase / phases_per_step, share),
            }
        });
        turn += turns;
    }
    save.then_some(saved)
}

/// How many turns from `first` fit in `most` rows, and those rows.
fn stretch(walk: &Walk, first: usize, most: usize) -> (usize, Range<usize>) {
    let start = walk.rows(first);
    let spans = (first..walk.steps())
        .map(|turn| walk.rows(turn))
        .map(|rows| rows.start.min(start.start)..rows.end.max(start.end));
    (1..).zip(spans).take_while(|(_, rows)| rows.len() <= most).last().expect("one step fits")
}

/// The matrices that the threads of a time loop share. Each share of a phase writes only its own
/// columns, and reads others' only where an earlier phase wrote them.
struct Stepper<'a> {
    walk: Walk<'a>,
    width: usize,
    save: bool,
    shares: usize,
    /// The token in the first row of `slots` and `unprojected`.
    first_held: usize,
    weight_hh: &'a [Panels],
    weight_hr: Option<&'a Panels>,
    bias_hh: Option<&'a [f32]>,
    output: Shared<'a>,
    hidden: Shared<'a>,
    memory: Shared<'a>,
    /// Two copies of the hidden state: a step multiplies one and fills the other.
    fed: [Shared<'a>; 2],
    recurrent: Shared<'a>,
    slots: Shared<'a>,
    previous: Shared<'a>,
    unprojected: Shared<'a>,
}

impl Stepper<'_> {
    fn held(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start - self.first_held..rows.end - self.first_held
    }

    /// The recurrent product and the cell's equations, for one share of the units.
    ///
    /// # Safety
    /// Only other shares of this same call may run meanwhile.
    unsafe fn recur(&self, turn: usize, share: usize) {
        let (rows, hidden) = (self.walk.rows(turn), self.walk.units);
        let (live, units) = (0..rows.len(), share_of(hidden, self.shares, share));
        // SAFETY: this phase writes only the other copy in `fed`, and the columns of its own units.
        unsafe {
            let fed = self.fed[turn % 2].read(live.clone(), 0..self.width);
            for (gate, weight) in self.weight_hh.iter().enumerate() {
                let sums = self.recurrent.write(live.clone(), in_slot(gate, hidden, &units));
                let bias = Start::bias(self.bias_hh.map(|bias| &bias[gate * hidden..]));
                product_block(sums, bias, fed, weight, 0, units.clone());
            }
            with_equations!(self.walk.cell, |E| vectorized!(
                |simd| self.activate::<_, E>(simd, &rows, &units)
            ));
            if self.weight_hr.is_none() {
                self.publish(turn, units);
            }
        }
    }

    /// # Safety
    /// Nothing else may touch the columns of `units` meanwhile.
    #[inline(always)]
    unsafe fn activate<S: Simd, E: Equations>(
        &self,
        simd: S,
        rows: &Range<usize>,
        units: &Range<usize>,
    ) {
        let (hidden, held) = (self.walk.units, self.held(rows));
        let (target, first) = match self.weight_hr {
            Some(_) => (self.unprojected, held.start),
            None => (self.output, rows.start),
        };
        let kept = if self.save { E::SLOTS } else { E::GATES };
        for sequence in 0..rows.len() {
            // SAFETY: the caller owns these columns, and each slice below is of a different place.
            let (mut slots, recurrent, h, c, out) = unsafe {
                (
                    self.slots.pieces::<MAX_SLOTS>(held.start + sequence, kept, hidden, units),
                    self.recurrent.pieces::<MAX_GATES>(sequence, E::GATES, hidden, units),
                    self.hidden.piece_if(E::CARRIES_HIDDEN, sequence, units),
                    self.memory.piece_if(E::HAS_MEMORY, sequence, units),
                    target.piece_if(true, first + sequence, units),
                )
            };
            for_spans!(simd, units.len(), |span| {
                let zero = span.splat(0.0);
                let (mut x, mut r) = ([zero; MAX_GATES], [zero; MAX_GATES]);
                for gate in 0..E::GATES {
                    (x[gate], r[gate]) = (span.load(slots[gate]), span.load(recurrent[gate]));
                }
                let state = Carry {
                    h: if E::CARRIES_HIDDEN { span.load(h) } else { zero },
                    c: if E::HAS_MEMORY { span.load(c) } else { zero },
                };
                let (next, saved) = E::forward(simd, x, r, state);
                span.store(out, flush(simd, next.h));
                if E::HAS_MEMORY {
                    span.store(c, flush(simd, next.c));
                }
                if self.save {
                    for (slot, value) in slots.iter_mut().zip(saved).take(E::SLOTS) {
                        span.store(slot, value);
                    }
                }
            });
        }
    }

    /// The LSTM's projection, for one share of its columns.
    ///
    /// # Safety
    /// Only other shares of this same call may run meanwhile.
    unsafe fn project(&self, turn: usize, share: usize) {
        let (rows, cols) = (self.walk.rows(turn), share_of(self.width, self.shares, share));
        let weight = self.weight_hr.expect("only a layer with a projection has this phase");
        // SAFETY: this phase only reads `unprojected`, and writes the columns of its own share.
        unsafe {
            let unprojected = self.unprojected.read(self.held(&rows), 0..self.walk.units);
            product_block(
                self.output.write(rows, cols.clone()),
                Start::Zero,
                unprojected,
                weight,
                0,
                cols.clone(),
            );
            self.publish(turn, cols);
        }
    }

    /// Makes a step's output the hidden state.
    ///
    /// # Safety
    /// Nothing else may touch `cols` of the output, the state or the next step's copy meanwhile.
    unsafe fn publish(&self, turn: usize, cols: Range<usize>) {
        let rows = self.walk.rows(turn);
        let live = 0..rows.len();
        // SAFETY: the caller owns these columns.
        unsafe {
            let output = self.output.read(rows.clone(), cols.clone());
            let mut hidden = self.hidden.write(live.clone(), cols.clone());
            if self.save {
                self.previous.write(rows, cols.clone()).copy_from(hidden.view());
            }
            hidden.copy_from(output);
            self.fed[(turn + 1) % 2].write(live, cols).copy_from(output);
        }
    }
}
