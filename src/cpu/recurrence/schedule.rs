//! The division of a time loop among threads.

use std::ops::Range;

use super::steps::Steps;
use crate::cell::{Declaration, MAX_PHASES, Reach};
use crate::cpu::matmul::tile_lanes;
use crate::cpu::setup::setup;
use crate::cpu::threads::Threads;
use crate::parts::part;

/// Multiply-adds in a step that repay handing some of its columns to another thread.
const PART_WORK: usize = 1 << 15;
/// Multiply-adds in all that repay waking a thread.
const THREAD_WORK: usize = 1 << 19;
/// Rows that keep the register tile busy on weights from L2, and on weights from further away.
const ROWS_FOR_CACHED: usize = 4;
const ROWS_FOR_STREAMED: usize = 36;
/// The same on weights of up to twice L2's room, where narrow vectors leave more time for each load.
const ROWS_FOR_NEARLY_CACHED: usize = 8;

/// How a time loop is cut. There is one thread for each part of each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// Groups of sequences. They never wait for each other, but each reads all the weights.
    pub groups: usize,
    /// Parts of a group's columns. They wait for each other after every round.
    pub parts: usize,
}

/// The sizes from which a [`Cut`] is chosen.
pub struct Load {
    pub steps: usize,
    pub tokens: usize,
    pub units: usize,
    /// The count of recurrent weights, and so the multiply-adds for one token.
    pub weights: usize,
    /// What a step reads of them.
    pub weight_bytes: usize,
}

/// Whether weights of this size stay in L2 from one step to the next.
pub fn stays_cached(bytes: usize) -> bool {
    bytes <= setup().l2_bytes / 10 * 7
}

fn rows_for_full_speed(weight_bytes: usize) -> usize {
    if stays_cached(weight_bytes) {
        ROWS_FOR_CACHED
    } else if stays_cached(weight_bytes / 2) && tile_lanes() <= 8 {
        ROWS_FOR_NEARLY_CACHED
    } else {
        ROWS_FOR_STREAMED
    }
}

impl Cut {
    /// The cut that uses the most threads, and of those the one with the most groups that have rows
    /// enough. A group needs many more rows if the weights do not fit in L2.
    pub fn choose(threads: usize, load: &Load) -> Self {
        let threads = threads.min(load.tokens.saturating_mul(load.weights) / THREAD_WORK);
        if threads <= 1 {
            return Self { groups: 1, parts: 1 };
        }
        let rows = load.tokens / load.steps;
        let rows_needed = rows_for_full_speed(load.weight_bytes);
        let with_groups = |groups: usize| {
            // One row waits for its loads, and takes as long as two.
            let work = (rows / groups).max(2).saturating_mul(load.weights);
            let useful = (load.units / setup().panel_width).min(work / PART_WORK);
            Self { groups, parts: (threads / groups).min(useful).max(1) }
        };
        let merit = |cut: &Self| {
            let well_fed_groups = if rows >= cut.groups * rows_needed { cut.groups } else { 0 };
            (cut.groups * cut.parts, well_fed_groups)
        };
        // Of equals `max_by_key` takes the last, which here has the fewest groups.
        let most_groups = threads.min(rows / ROWS_FOR_CACHED).max(1);
        (1..=most_groups).rev().map(with_groups).max_by_key(merit).expect("there is one group")
    }

    /// Calls `run(round, task)` so that each of `rounds` covers every sequence and column once, and a
    /// sequence's rounds follow each other. The groups have about equal counts of tokens in `range`.
    pub fn run(
        self,
        threads: Threads,
        steps: Steps,
        range: Range<usize>,
        rounds: usize,
        run: &(dyn Fn(usize, &Task) + Sync),
    ) {
        let sizes = || range.clone().map(|step| steps.rows(step).len());
        let (tokens, widest) = (sizes().sum::<usize>(), sizes().max().unwrap_or(0));
        let tokens_before = |sequence: usize| sizes().map(|size| size.min(sequence)).sum::<usize>();
        let first_sequence = |group: usize| {
            if group == self.groups {
                return widest;
            }
            let (mut low, mut high) = (0, if group == 0 { 0 } else { widest });
            while low < high {
                let middle = low.midpoint(high);
                if tokens_before(middle) * self.groups >= tokens * group {
                    high = middle;
                } else {
                    low = middle + 1;
                }
            }
            low
        };
        let within_group = threads.at_most(self.parts);
        threads.for_each(self.groups, &|group| {
            let sequences = first_sequence(group)..first_sequence(group + 1);
            within_group.for_rounds(rounds, &|round, part| {
                run(
                    round,
                    &Task { sequences: sequences.clone(), part, parts: within_group.count() },
                )
            })
        });
    }
}

/// One thread's place in a [`Cut`].
pub struct Task {
    sequences: Range<usize>,
    part: usize,
    parts: usize,
}

/// What one task owns in one step. No other task of that round has an element of it.
#[derive(Clone)]
pub struct Area {
    pub step: usize,
    /// The rows of a state.
    pub sequences: Range<usize>,
    /// The rows of those sequences' tokens.
    pub tokens: Range<usize>,
    pub cols: Range<usize>,
}

impl Task {
    /// This task's area in a matrix of `width` columns, unless it is empty. With [`Reach::Unit`] the
    /// group's tasks divide the columns, at multiples of `grain`, and otherwise the rows.
    #[inline]
    pub fn area(
        &self,
        steps: Steps,
        step: usize,
        reach: Reach,
        width: usize,
        grain: usize,
    ) -> Option<Area> {
        let rows = steps.rows(step);
        let live = self.sequences.start.min(rows.len())..self.sequences.end.min(rows.len());
        let (sequences, cols) = match reach {
            Reach::Unit => (live, part(width, grain, self.parts, self.part)),
            Reach::Row => {
                let own = part(live.len(), 1, self.parts, self.part);
                (live.start + own.start..live.start + own.end, 0..width)
            }
        };
        let tokens = rows.start + sequences.start..rows.start + sequences.end;
        let is_empty = sequences.is_empty() || cols.is_empty();
        (!is_empty).then_some(Area { step, sequences, tokens, cols })
    }
}

/// What the tasks do in one round, for one phase.
#[derive(Clone, Copy, Default)]
pub struct Round {
    pub phase: usize,
    /// Whether they do the product, and whether they then run the equations.
    pub product: bool,
    pub equations: bool,
}

/// The rounds of one step.
pub struct Rounds {
    rounds: [Round; 2 * MAX_PHASES],
    pub per_step: usize,
}

impl Rounds {
    /// For these phases in this order. Equations that read a whole row must wait until every
    /// task's columns of the product are there, so they have a round of their own.
    pub fn new(cell: &Declaration, phases: impl Iterator<Item = usize>) -> Self {
        let mut all = Self { rounds: Default::default(), per_step: 0 };
        for phase in phases {
            match cell.phases[phase].reach {
                Reach::Unit => all.push(Round { phase, product: true, equations: true }),
                Reach::Row => {
                    all.push(Round { phase, product: true, equations: false });
                    all.push(Round { phase, product: false, equations: true });
                }
            }
        }
        all
    }

    fn push(&mut self, round: Round) {
        self.rounds[self.per_step] = round;
        self.per_step += 1;
    }

    /// Round number `index` of a loop, and how many whole steps come before it.
    #[inline]
    pub fn get(&self, index: usize) -> (Round, usize) {
        (self.rounds[index % self.per_step], index / self.per_step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy_threads(threads: usize, units: usize, rows: usize) -> usize {
        let weights = 4 * units * units;
        let load =
            Load { steps: 100, tokens: 100 * rows, units, weights, weight_bytes: 4 * weights };
        let cut = Cut::choose(threads, &load);
        cut.groups * cut.parts
    }

    #[test]
    fn a_batch_has_work_for_many_threads_and_one_small_stream_for_one() {
        for threads in [2, 16, 32, 64] {
            for (units, rows) in [(256, 64), (512, 32), (1024, 20)] {
                let busy = busy_threads(threads, units, rows);
                assert_eq!(busy, threads, "{units} units, {rows} rows");
            }
            assert_eq!(busy_threads(threads, 32, 1), 1);
        }
    }
}
