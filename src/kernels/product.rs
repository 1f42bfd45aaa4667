//! Matrix products: blocked for the caches, and split among threads by blocks of the output.

use std::cell::RefCell;
use std::ops::Range;

use super::bf16::{Format, pair_columns};
use super::lookahead::{Lookahead, Region};
use super::matrix::Rows;
use super::panels::panel_width;
use super::parallel::{self, even_parts, part};
use super::tile::{Strip, TILE_ROWS, UNROLLED};
use super::{Mat, MatMut, Panels, Sheet};

/// The depth of a block: a tile's rows of the left side then fill under half of a 32 KiB L1.
pub(super) const BLOCK_DEPTH: usize = 512;
/// Floats of the right side that are reused from L2.
const BLOCK_FLOATS: usize = 32 * 1024;
/// Rows of the left side that pass over one block of the right side.
const BLOCK_ROWS: usize = 40 * TILE_ROWS;
/// Rows or columns that repay a task's pass over the other side.
const TASK_SIDE: usize = 64;
/// Multiply-adds that repay waking a thread.
const TASK_WORK: usize = 1 << 19;

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// One value for each column of the right side.
    Bias(&'a [f32]),
    /// What the output holds.
    Output,
}

impl<'a> Start<'a> {
    pub fn bias(bias: Option<&'a [f32]>) -> Self {
        bias.map_or(Self::Zero, Self::Bias)
    }
}

pub(super) fn useful_threads(threads: usize, work: usize) -> usize {
    threads.min(work / TASK_WORK).max(1)
}

/// `out = start + left * right`, on all threads.
pub fn product(out: MatMut, start: Start, left: Mat, right: &Panels) {
    product_on(parallel::threads(), out, start, left, right);
}

pub(super) fn product_on(threads: usize, out: MatMut, start: Start, left: Mat, right: &Panels) {
    let (rows, cols) = (left.rows(), right.cols());
    assert_eq!((out.rows(), out.cols(), left.cols()), (rows, cols, right.depth()));
    let threads = useful_threads(threads, rows * cols * right.depth());
    let [down, across] = grid(threads, rows, cols);
    let out = out.share();
    parallel::for_each(threads, down * across, |task| {
        let rows = part(rows, TILE_ROWS, down, task / across);
        let cols = part(cols, panel_width(), across, task % across);
        // SAFETY: the tasks' blocks do not overlap.
        let out = unsafe { out.write(rows.clone(), cols.clone()) };
        product_block(out, start, left.row_block(rows), right, 0, cols, &[]);
    });
}

/// The parts that the rows and the columns of a result are cut into. A task reads the whole of a
/// side that is not cut, so the longer is cut first, and the other only if threads are left over.
fn grid(threads: usize, rows: usize, cols: usize) -> [usize; 2] {
    let most = rows.max(cols) / TASK_SIDE;
    let long = match threads {
        1 => 1,
        _ if most >= threads => threads * (most / threads).min(8),
        _ => (1..=most.max(2)).rfind(|&parts| threads.is_multiple_of(parts)).unwrap_or(1),
    };
    let short = threads.div_ceil(long);
    if rows >= cols { [long, short] } else { [short, long] }
}

/// `out = start + left * right[first_row.., cols]`, on this thread. `cols` must start a panel.
///
/// `soon` is prefetched meanwhile. Otherwise `left` is, ahead of its use.
pub(super) fn product_block(
    mut out: MatMut,
    start: Start,
    left: Mat,
    right: &Panels,
    first_row: usize,
    cols: Range<usize>,
    soon: &[Region],
) {
    thread_local!(static PAIRS: RefCell<Sheet> = RefCell::default());

    assert!(out.rows() == left.rows() && first_row + left.cols() <= right.depth());
    let per_float = right.format().per_float();
    let (first, late) = (first_row / per_float, first_row % per_float);
    let depth = (late + left.cols()).div_ceil(per_float);
    for rows in even_parts(left.rows(), BLOCK_ROWS) {
        // With no depth there is still the start to write.
        for depths in even_parts(depth, BLOCK_DEPTH).chain((depth == 0).then_some(0..0)) {
            let column = |depth: usize| (depth * per_float).saturating_sub(late).min(left.cols());
            let mut source = left.block(rows.clone(), column(depths.start)..column(depths.end));
            let rest = [source.row_block(rows.len().min(TILE_ROWS)..rows.len()).into()];
            let is_first = rows.start + depths.start == 0;
            let soon = &mut Lookahead::new(if is_first && !soon.is_empty() { soon } else { &rest });
            let out = out.reborrow().block(rows.clone(), 0..cols.len());
            let start = if depths.start == 0 { start } else { Start::Output };
            let (first, cols) = (first + depths.start, cols.clone());
            match right.format() {
                Format::F32 => multiply(out, start, &mut source, right, first, cols, soon),
                Format::Bf16 => PAIRS.with_borrow_mut(|pairs| {
                    pairs.resize(rows.len(), depths.len());
                    let late = late > 0 && depths.start == 0;
                    let mut left = Paired { pairs: pairs.view_mut(), source, late, ready: 0 };
                    multiply(out, start, &mut left, right, first, cols, soon);
                }),
            }
        }
    }
}

/// The left side of a product, as the tile reads it.
///
/// # Safety
/// Each strip must hold its rows, of [`Self::size`]'s depth.
pub(super) unsafe trait Left<const STEP: usize> {
    /// The rows and the depth.
    fn size(&self) -> (usize, usize);

    /// Strip number `index` of the rows' [`even_parts`]. Strips are asked for in order.
    fn strip(&mut self, index: usize, rows: Range<usize>) -> Rows;
}

// SAFETY: these are the matrix's own rows.
unsafe impl Left<1> for Mat<'_> {
    fn size(&self) -> (usize, usize) {
        (self.rows(), self.cols())
    }

    fn strip(&mut self, _: usize, rows: Range<usize>) -> Rows {
        self.raw().from(rows.start, 0)
    }
}

/// A matrix in bf16. Each strip is rounded just before its first use, when prefetching has reached it.
struct Paired<'a> {
    pairs: MatMut<'a>,
    source: Mat<'a>,
    late: bool,
    /// The rows that are rounded.
    ready: usize,
}

// SAFETY: these are the rows of `pairs`.
unsafe impl Left<1> for Paired<'_> {
    fn size(&self) -> (usize, usize) {
        self.pairs.view().size()
    }

    fn strip(&mut self, _: usize, rows: Range<usize>) -> Rows {
        if self.ready < rows.end {
            let cols = 0..self.pairs.cols();
            let pairs = self.pairs.reborrow().block(rows.clone(), cols);
            pair_columns(pairs, self.source.row_block(rows.clone()), self.late);
            self.ready = rows.end;
        }
        self.pairs.raw().from(rows.start, 0)
    }
}

/// One block of [`product_block`], where `left` is in the panels' format and `first_row` counts
/// their rows.
pub(super) fn multiply<const STEP: usize>(
    mut out: MatMut,
    start: Start,
    left: &mut impl Left<STEP>,
    right: &Panels,
    first_row: usize,
    cols: Range<usize>,
    soon: &mut Lookahead,
) {
    if cols.is_empty() {
        return;
    }
    let width = panel_width();
    let (height, depth) = left.size();
    assert_eq!((out.rows(), out.cols()), (height, cols.len()));
    assert!(cols.start.is_multiple_of(width) && cols.end <= right.cols());
    assert!(first_row + depth <= right.rows());
    let (out, panel_stride) = (out.raw(), right.rows() * width);
    let panels = &right.values()[cols.start / width * panel_stride + first_row * width..];
    let start = match start {
        Start::Zero => None,
        Start::Bias(bias) => {
            Some(Mat::new(&bias[cols.clone()], 1, cols.len()).raw().with_stride(0))
        }
        Start::Output => Some(out),
    };
    let first_fetcher = height.div_ceil(TILE_ROWS).saturating_sub(UNROLLED);
    let block_panels = (BLOCK_FLOATS / (depth.max(1) * width)).max(1);
    for block in even_parts(cols.len().div_ceil(width), block_panels) {
        let (col, end) = (block.start * width, cols.len().min(block.end * width));
        // The last strips each prefetch a part of the next block: across, or else down, or the first.
        let next = match first_row + depth {
            _ if end < cols.len() => block.end * panel_stride + first_row * width,
            below => below % right.rows().max(1) * width,
        };
        let here = block.start * panel_stride + first_row * width;
        let fetch = |part| (next + part * (depth / UNROLLED) * width) as isize - here as isize;
        for (index, rows) in even_parts(height, TILE_ROWS).enumerate() {
            let strip = Strip::<STEP> {
                out: out.from(rows.start, col),
                start: start.map(|start| start.from(rows.start, col)),
                left: left.strip(index, rows.clone()),
                panel: panels[block.start * panel_stride..].as_ptr(),
                panel_stride,
                depth,
                ahead: index.checked_sub(first_fetcher).map_or(0, fetch),
            };
            // SAFETY: the assertions above put these rows, columns and depths within each
            // operand, and `out` is borrowed exclusively.
            unsafe { strip.run(right.format(), rows.len(), end - col, soon) };
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_thread_gets_a_block() {
        for threads in 1..=64 {
            for (rows, cols) in [(400, 800), (20, 2600), (7000, 128), (100, 100)] {
                let [down, across] = super::grid(threads, rows, cols);
                assert!((down * across).is_multiple_of(threads), "{threads}, {rows}, {cols}");
            }
        }
    }
}
