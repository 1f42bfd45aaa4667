//! How a product's result is cut into blocks for the threads.

use std::ops::Range;

use super::tile::TILE_ROWS;
use crate::cpu::threads::Threads;
use crate::parts::part;

/// Rows or columns that repay a task's pass over the other side.
const TASK_SIDE: usize = 64;
/// The same for a task that also rounds its rows.
const ROUNDING_TASK_ROWS: usize = 48;
const ROUNDING_TASK_COLS: usize = 1024;
/// Multiply-adds that repay waking a thread.
const TASK_WORK: usize = 1 << 19;
/// More blocks than this for each thread would balance the load no better.
const BLOCKS_PER_THREAD: usize = 8;

/// As many of `threads` as this many multiply-adds repay.
pub fn useful_threads(threads: Threads, work: usize) -> Threads {
    threads.at_most(work / TASK_WORK)
}

/// One side of a result, cut into `parts` at multiples of `grain`.
#[derive(Clone, Copy, Debug)]
struct Side {
    len: usize,
    grain: usize,
    parts: usize,
}

impl Side {
    /// With more parts than this, some would be empty.
    fn most_parts(self) -> usize {
        self.len.div_ceil(self.grain)
    }

    fn part(self, index: usize) -> Range<usize> {
        part(self.len, self.grain, self.parts, index)
    }
}

/// Blocks that cover a result. None is empty, and each starts at a panel's first column.
#[derive(Debug)]
pub struct Grid {
    down: Side,
    across: Side,
}

impl Grid {
    /// A task reads the whole of a side that is not cut. So the longer side is cut first, and the
    /// other only if threads are left over.
    pub fn new(threads: usize, rows: usize, cols: usize, panel_width: usize) -> Self {
        let mut down = Side { len: rows, grain: TILE_ROWS, parts: rows.min(1) };
        let mut across = Side { len: cols, grain: panel_width, parts: cols.min(1) };
        if threads > 1 && rows > 0 && cols > 0 {
            let (long, short) =
                if rows >= cols { (&mut down, &mut across) } else { (&mut across, &mut down) };
            let worthwhile = (long.len / TASK_SIDE).max(2).min(long.most_parts());
            if worthwhile >= threads {
                long.parts = threads * (worthwhile / threads).min(BLOCKS_PER_THREAD);
            } else {
                let short_parts =
                    |long_parts: usize| (threads / long_parts).min(short.most_parts());
                let busy_threads = |&long_parts: &usize| long_parts * short_parts(long_parts);
                long.parts = (1..=worthwhile).max_by_key(busy_threads).unwrap_or(1);
                short.parts = short_parts(long.parts);
            }
        }
        Self { down, across }
    }

    /// For int8, where each task rounds its rows of the left side. So the rows are cut if there are
    /// enough, and otherwise the columns into few parts.
    pub fn by_rows(threads: usize, rows: usize, cols: usize, panel_width: usize) -> Self {
        let mut grid = Self::new(1, rows, cols, panel_width);
        if threads > 1 && grid.blocks() > 0 {
            let Self { down, across } = &mut grid;
            let parts_of = |len: usize| threads * (len / threads).clamp(1, BLOCKS_PER_THREAD);
            if rows >= threads * ROUNDING_TASK_ROWS {
                down.parts = parts_of(rows / ROUNDING_TASK_ROWS);
            } else {
                across.parts = parts_of(cols / ROUNDING_TASK_COLS).min(across.most_parts());
                down.parts = (threads / across.parts).clamp(1, down.most_parts());
            }
        }
        grid
    }

    pub fn blocks(&self) -> usize {
        self.down.parts * self.across.parts
    }

    /// The rows and the columns of a block.
    pub fn block(&self, index: usize) -> (Range<usize>, Range<usize>) {
        (self.down.part(index / self.across.parts), self.across.part(index % self.across.parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_never_empty_and_cover_the_result_once() {
        let sizes =
            [(400, 800), (20, 2600), (700, 128), (100, 100), (13, 65), (1, 1), (0, 9), (9, 0)];
        for threads in 1..=64 {
            for panel_width in [8, 16, 64] {
                let both = sizes.into_iter().flat_map(|size| [(size, false), (size, true)]);
                for ((rows, cols), by_rows) in both {
                    let cut = if by_rows { Grid::by_rows } else { Grid::new };
                    let grid = cut(threads, rows, cols, panel_width);
                    let mut covered = vec![0u8; rows * cols];
                    for (down, across) in (0..grid.blocks()).map(|index| grid.block(index)) {
                        assert!(!down.is_empty() && !across.is_empty(), "{grid:?}");
                        assert_eq!(across.start % panel_width, 0, "{grid:?}");
                        for row in down {
                            covered[row * cols..][across.clone()].iter_mut().for_each(|n| *n += 1);
                        }
                    }
                    assert!(covered.iter().all(|&count| count == 1), "{grid:?}");
                }
            }
        }
    }

    #[test]
    fn a_large_result_keeps_nine_threads_in_ten_busy() {
        for threads in 1..=64 {
            for (rows, cols) in [(400, 800), (20, 2600), (7000, 128)] {
                let blocks = Grid::new(threads, rows, cols, 64).blocks();
                let capacity = blocks.next_multiple_of(threads);
                assert!(10 * blocks >= 9 * capacity, "{blocks} for {threads}: {rows} by {cols}");
            }
        }
    }
}
