//! The order of a direction's steps, and their division among threads.

use std::ops::Range;

use super::Cell;
use crate::kernels::elementwise::combine;
use crate::kernels::isa::l2_bytes;
use crate::kernels::panels::panel_width;
use crate::kernels::parallel::{self, for_phases};
use crate::kernels::{Mat, MatMut, Panels};

/// Multiply-adds in a step that repay handing a share of its units to another thread.
const SHARE_WORK: usize = 1 << 15;
/// Multiply-adds in all that repay waking a thread.
const THREAD_WORK: usize = 1 << 19;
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

    /// How many sequences were live in the turn before. Any others bring their initial state.
    pub(super) fn begun(&self, turn: usize) -> usize {
        turn.checked_sub(1).map_or(0, |earlier| self.rows(earlier).len())
    }

    /// In `count` blocks of H columns, from the first of `units` in the first to the last in the last.
    #[inline(always)]
    pub(super) fn blocks(&self, count: usize, units: &Range<usize>) -> Range<usize> {
        units.start..(count - 1) * self.units + units.end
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

    /// Into how many lanes the sequences are split, and into how many shares each step's columns.
    ///
    /// Lanes come first, as far as there are rows enough, since they never wait for each other. But
    /// each reads all the weights, so they need many more rows if those do not fit in L2.
    fn partition(&self, steps: usize, tokens: usize, weight_bytes: usize) -> [usize; 2] {
        let (rows, weights) = (tokens / steps.max(1), self.cell.gates() * self.units * self.width);
        let threads = self.threads.min(tokens * weights / THREAD_WORK).max(1);
        if threads == 1 {
            return [1, 1];
        }
        let cached = weight_bytes <= l2_bytes() / 10 * 7;
        let needed = if cached { ROWS_FOR_CACHED } else { ROWS_FOR_STREAMED };
        let shares = |lanes: usize| {
            let useful = (self.units / panel_width()).min(rows / lanes * weights / SHARE_WORK);
            (threads / lanes).min(useful).max(1)
        };
        // More lanes than the weights' size asks for still beat idle threads.
        let merit = |&lanes: &usize| {
            (lanes * shares(lanes), if rows >= lanes * needed { lanes } else { 0 })
        };
        let lanes =
            (1..=threads.min(rows / ROWS_FOR_CACHED).max(1)).rev().max_by_key(merit).unwrap_or(1);
        [lanes, shares(lanes)]
    }

    /// Calls `run(phase, task)` so that each of `phases` covers every sequence and column once, and
    /// a sequence's phases follow each other. The phases do the work of `turns`, with the recurrent
    /// matrix `weights`.
    pub(super) fn schedule(
        &self,
        turns: Range<usize>,
        phases: usize,
        weights: &Panels,
        run: impl Fn(usize, &Task) + Sync,
    ) {
        let sizes = || turns.clone().map(|turn| self.rows(turn).len());
        let (tokens, widest) = (sizes().sum::<usize>(), sizes().max().unwrap_or(0));
        let [lanes, shares] = self.partition(turns.len(), tokens, weights.bytes());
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

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(threads: usize, units: usize, rows: usize) -> usize {
        let walk =
            Walk { cell: Cell::Lstm, units, width: units, offsets: &[], reverse: false, threads };
        walk.partition(100, 100 * rows, 16 * units * units).iter().product()
    }

    #[test]
    fn a_batch_has_work_for_many_threads_and_one_small_stream_for_one() {
        for threads in [2, 16, 32, 64] {
            for (units, rows) in [(256, 64), (512, 32), (1024, 20)] {
                assert_eq!(busy(threads, units, rows), threads, "{units} units, {rows} rows");
            }
            assert_eq!(busy(threads, 32, 1), 1);
        }
    }
}
