//! CTC: the forward algorithm, its gradient, and the traceback of the best alignment.
//!
//! Each row of a lattice is shifted so that its best score is 0, and the shifts are summed in f64.

use fearless_simd::prelude::*;

use super::softmax::{normalise, probabilities_or_zeros, subtract_largest};
use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cpu::simd::math::{exp_of_negative, flush, ln_of_sum, or_zero};
use crate::cpu::simd::{Span, Vector};
use crate::cpu::threads::{Threads, Tokens};
use crate::indices::Segments;
use crate::primitives::{CtcStates, LATTICE_MARGIN as MARGIN, NO_PATH, Paths};

/// A cell of a lattice costs about as much as moving this many floats.
const CELL_COST: usize = 16;

/// One sequence's states.
struct States<'a> {
    classes: &'a [usize],
    /// 0 for a state that a path may reach by skipping the blank before it, and otherwise -inf.
    skips: Vec<f32>,
}

impl<'a> States<'a> {
    fn of(all: &'a CtcStates, sequence: usize) -> Self {
        let classes = &all.classes[all.bounds[sequence]..all.bounds[sequence + 1]];
        let may_skip = |state: usize| state >= 2 && classes[state] != classes[state - 2];
        let skip = |state| if may_skip(state) { 0.0 } else { f32::NEG_INFINITY };
        Self { classes, skips: (0..classes.len()).map(skip).collect() }
    }

    fn count(&self) -> usize {
        self.classes.len()
    }

    /// The cells in a row of the lattice.
    fn width(&self) -> usize {
        MARGIN + self.count()
    }

    /// The scores with which paths come to the states in `span`: by staying, by moving on by one, and by
    /// skipping. `before` is a row of the lattice.
    #[inline(always)]
    fn arrivals<S: Simd>(&self, span: Span<S>, before: &[f32]) -> [Vector<S>; 3] {
        [
            span.after(2).load(before),
            span.after(1).load(before),
            span.load(before) + span.load(&self.skips),
        ]
    }
}

/// The best of three scores, and the exponential of each less that.
#[inline(always)]
fn below_best<S: Simd>(simd: S, [a, b, c]: [Vector<S>; 3]) -> (Vector<S>, [Vector<S>; 3]) {
    let best = or_zero(simd, a.max(b).max(c));
    (
        best,
        [
            exp_of_negative(simd, a - best),
            exp_of_negative(simd, b - best),
            exp_of_negative(simd, c - best),
        ],
    )
}

fn lattice_of<'a>(lattices: &'a [f32], all: &CtcStates, sequence: usize) -> &'a [f32] {
    &lattices[all.lattice_bounds[sequence]..all.lattice_bounds[sequence + 1]]
}

/// Fills the lattices, and gives each sequence's negative log-likelihood. That means nothing with
/// [`Paths::Best`].
pub fn forward(
    threads: Threads,
    mut lattices: &mut [f32],
    losses: &mut [f32],
    frames: Segments,
    all: &CtcStates,
    log_probabilities: Mat,
    paths: Paths,
) {
    let cost = CELL_COST.saturating_mul(lattices.len());
    let sizes = all.lattice_bounds.windows(2).map(|ends| ends[1] - ends[0]);
    let own = sizes.map(|size| lattices.split_off_mut(..size).expect("the bounds are theirs"));
    threads.for_sequences(frames, [], own.zip(losses), cost, |sequence, [], (lattice, loss)| {
        let states = States::of(all, sequence);
        let mut rows = lattice.chunks_mut(states.width());
        let mut before = rows.next().expect("there is a row before the first frame");
        before.fill(f32::NEG_INFINITY);
        before[MARGIN] = 0.0;
        let mut shifts = 0.0;
        for (row, &frame) in rows.zip(frames.members(sequence)) {
            shifts += f64::from(advance(row, before, &states, log_probabilities.row(frame), paths));
            before = row;
        }
        let ends = before[before.len() - 2..].iter().map(|&score| f64::from(score));
        let best = ends.clone().fold(f64::MIN, f64::max);
        *loss = (0.0 - shifts - best - ends.map(|end| (end - best).exp()).sum::<f64>().ln()) as f32;
    });
}

/// Fills one row of a lattice from the row `before`, and returns its shift.
fn advance(row: &mut [f32], before: &[f32], states: &States, frame: &[f32], paths: Paths) -> f32 {
    let (margin, scores) = row.split_at_mut(MARGIN);
    margin.fill(f32::NEG_INFINITY);
    for (score, &class) in scores.iter_mut().zip(states.classes) {
        *score = frame[class];
    }
    vectorized!(|simd| {
        for_spans!(simd, scores.len(), |span| {
            let arrivals = states.arrivals(span, before);
            let incoming = match paths {
                Paths::Best => arrivals[0].max(arrivals[1]).max(arrivals[2]),
                Paths::All => {
                    let (best, [stay, step, skip]) = below_best(simd, arrivals);
                    best + ln_of_sum(simd, stay + step + skip)
                }
            };
            span.store(scores, span.load(scores) + incoming)
        });
        subtract_largest(simd, scores)
    })
}

/// The gradient of the log-probabilities: minus each class's probability in each frame over the
/// alignments, times the gradient of the sequence's loss. An infinite loss gives none.
pub fn backward(
    threads: Threads,
    d_log_probabilities: MatMut,
    frames: Segments,
    all: &CtcStates,
    lattices: &[f32],
    d_losses: &[f32],
) {
    let cost = CELL_COST
        .saturating_mul(lattices.len())
        .saturating_add(d_log_probabilities.rows() * d_log_probabilities.cols());
    let task = |sequence: usize, [mut d_frames]: [Tokens; 1], &d_loss: &f32| {
        let states = States::of(all, sequence);
        let mut rows = lattice_of(lattices, all, sequence).chunks(states.width());
        // Each state's probability in this frame, after a margin.
        let mut here = vec![0.0; states.width()];
        let last_two = states.width() - 2;
        here[last_two..].copy_from_slice(&rows.next_back().expect("there is a row")[last_two..]);
        probabilities_or_zeros(&mut here[last_two..]);

        let (here, mut moved) = (&mut here[MARGIN..], Buffer::scratch(2 * states.width()));
        moved.fill(0.0);
        for (step, before) in rows.enumerate().rev() {
            let d_frame = d_frames.at(step);
            d_frame.fill(0.0);
            // Every other state is the blank.
            d_frame[states.classes[0]] = -d_loss * here.iter().step_by(2).sum::<f32>();
            for (&class, probability) in states.classes.iter().zip(&*here).skip(1).step_by(2) {
                d_frame[class] -= d_loss * probability;
            }
            step_back(here, &mut moved, before, &states);
        }
    };
    threads.for_sequences(frames, [d_log_probabilities], d_losses, cost, task);
}

/// Turns the states' probabilities in one frame into those in the frame `before`, by sharing out each
/// among its arrivals. `moved` is two rows of work space, whose last cells stay zero.
fn step_back(here: &mut [f32], moved: &mut [f32], before: &[f32], states: &States) {
    let (stepped, skipped) = moved.split_at_mut(states.width());
    vectorized!(|simd| {
        for_spans!(simd, here.len(), |span| {
            let (_, [stay, step, skip]) = below_best(simd, states.arrivals(span, before));
            // The sum is at least 1, unless no path comes here.
            let share = span.load(here) / span.splat(1.0).max(stay + step + skip);
            span.store(here, share * stay);
            span.store(stepped, share * step);
            span.store(skipped, share * skip)
        });
        for_spans!(simd, here.len(), |span| {
            let all = span.load(here) + span.after(1).load(stepped) + span.after(2).load(skipped);
            span.store(here, flush(simd, all))
        });
    });
    normalise(here);
}

/// Writes each frame's class on the best alignment, from lattices of [`Paths::Best`].
pub fn trace_back(out: &mut [f32], frames: Segments, all: &CtcStates, lattices: &[f32]) {
    for sequence in 0..frames.count() {
        let states = States::of(all, sequence);
        // An alignment ends in one of the last two states, as if it went on to stay in the last.
        let mut state = states.count() - 1;
        let rows = lattice_of(lattices, all, sequence).chunks(states.width()).skip(1);
        for (row, &frame) in rows.zip(frames.members(sequence)).rev() {
            let arrivals = [row[state + 2], row[state + 1], row[state] + states.skips[state]];
            let mut back = 0;
            for (other, score) in arrivals.iter().enumerate() {
                if *score > arrivals[back] {
                    back = other;
                }
            }
            state -= back;
            out[frame] =
                if arrivals[back].is_finite() { states.classes[state] as f32 } else { NO_PATH };
        }
    }
}
