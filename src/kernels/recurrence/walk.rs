//! The order of a direction's steps, and their division among threads.

use std::ops::Range;

use super::Cell;
use crate::kernels::elementwise::combine;
use crate::kernels::panels::panel_width;
use crate::kernels::parallel::{self, for_phases};
use crate::kernels::{Mat, MatMut};

/// Multiply-adds in a step that repay handing a share of its units to another thread.
const SHARE_WORK: usize = 1 << 15;
/// Multiply-adds in all that repay waking a thread.
const THREAD_WORK: usize = 1 << 19;
/// Recurrent weights that one core's L2 holds beside the data.
const CACHED_WEIGHTS: usize = 176 * 1024;
/// Rows that keep the register tile busy on weights from L2, and on weights from further away.
const ROWS_FOR_CACHED: usize = 4;
const ROWS_FOR_STREAMED: usize = 36;

/// What the forward and backward passes of a direction have in common. A turn is a step in the
/// order of the forward pass.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    pub cell: Cell,
    /// H.
    pub units: usize,
    /// P.
    pub width: usize,
    /// The first row of each step, and then N.
    pub offsets: &'a [usize],
    pub reverse: bool,
    pub threads: usize,
}

/// One thread's part of one phase: some sequences, and one of `shares` of the columns.
#[derive(Clone)]
pub(super) struct Task {
    sequences: Range<usize>,
    share: usize,
    shares: usize,
}

impl Task {
    /// This task's part of `0..len`, cut at multiples of `grain`.
    pub fn cols(&self, len: usize, grain: usize) -> Range<usize> {
        parallel::part(len, grain, self.shares, self.share)
    }

    /// The sequences of this task that are live in a turn, and their rows.
    pub fn live(&self, walk: &Walk, turn: usize) -> (Range<usize>, Range<usize>) {
        let rows = walk.rows(turn);
        let live = self.sequences.start.min(rows.len())..self.sequences.end.min(rows.len());
        (live.clone(), rows.start + live.start..rows.start + live.end)
    }
}

impl Walk<'_> {
    pub(super) fn steps(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn tokens(&self) -> usize {
        self.offsets[self.steps()]
    }

    pub(super) fn rows(&self, turn: usize) -> Range<usize> {
        let step = if self.reverse { self.steps() - 1 - turn } else { turn };
        self.offsets[step]..self.offsets[step + 1]
    }

    /// The hidden state that a sequence brings to a turn.
    #[inline]
    pub(super) fn previous<'m>(
        &self,
        turn: usize,
        sequence: usize,
        [output, initial]: [Mat<'m>; 2],
    ) -> &'m [f32] {
        match turn.checked_sub(1).map(|earlier| self.rows(earlier)) {
            Some(rows) if sequence < rows.len() => output.row(rows.start + sequence),
            _ => initial.row(sequence),
        }
    }

    /// What the recurrent product took in for each token from `first`, given the direction's output
    /// and initial state, and any mask on the state.
    pub fn recurrent_inputs(&self, out: MatMut, first: usize, states: [Mat; 2], mask: Option<Mat>) {
        parallel::for_rows(out, |local, out| {
            let step = self.offsets.partition_point(|&offset| offset <= first + local) - 1;
            let turn = if self.reverse { self.steps() - 1 - step } else { step };
            let sequence = first + local - self.offsets[step];
            out.copy_from_slice(self.previous(turn, sequence, states));
            mask.inspect(|mask| combine(out, mask.row(sequence), |h, factor| h * factor));
        });
    }

    /// Calls `run(phase, task)` so that each of `phases` covers every sequence and column once, and
    /// a sequence's phases follow each other. The phases do the work of `turns`.
    ///
    /// Sequences are split first, as far as there are rows enough, since their threads need never
    /// wait for each other. The other threads split each step's columns.
    pub(super) fn schedule(
        &self,
        turns: Range<usize>,
        phases: usize,
        run: impl Fn(usize, &Task) + Sync,
    ) {
        let sizes = || turns.clone().map(|turn| self.rows(turn).len());
        let (tokens, widest) = (sizes().sum::<usize>(), sizes().max().unwrap_or(0));
        let (rows, weights) =
            (tokens / turns.len().max(1), self.cell.gates() * self.units * self.width);
        let threads = self.threads.min(tokens * weights / THREAD_WORK).max(1);
        let needed = if weights <= CACHED_WEIGHTS { ROWS_FOR_CACHED } else { ROWS_FOR_STREAMED };
        let fits = |lanes: &usize| threads.is_multiple_of(*lanes) && rows >= lanes * needed;
        let lanes = (1..=threads).rev().find(fits).unwrap_or(1);
        let useful = (self.units / panel_width()).min(rows / lanes * weights / SHARE_WORK);
        let shares = (threads / lanes).min(useful).max(1);
        // The first sequence of a lane, such that all lanes have about the same count of tokens.
        let edge = |lane: usize| match lane {
            0 => 0,
            _ if lane == lanes => widest,
            _ => {
                let before = |first: usize| sizes().map(|size| size.min(first)).sum::<usize>();
                (0..widest).find(|&first| before(first) * lanes >= tokens * lane).unwrap_or(widest)
            }
        };
        parallel::for_each(lanes, lanes, |lane| {
            let sequences = edge(lane)..edge(lane + 1);
            for_phases(phases, shares, |phase, share| {
                run(phase, &Task { sequences: sequences.clone(), share, shares })
            })
        });
    }
}
