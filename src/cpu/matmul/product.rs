//! Matrix products: blocked for the caches, and split among threads by blocks of the output.

use std::cell::RefCell;
use std::ops::Range;

use super::bf16::pair_columns;
use super::grid::{Grid, useful_threads};
use super::operands::{Right, Start};
use super::tile::{Strip, TILE_ROWS, UNROLLED};
use super::{Format, Panels, int8, on_amx};
use crate::cpu::memory::{Lookahead, Mat, MatBuf, MatMut, Region, Rows};
use crate::cpu::setup::setup;
use crate::cpu::threads::Threads;
use crate::parts::{at_least_one_part, even_parts};

/// The depth of a block: a tile's rows of the left side then fill under half of a 32 KiB L1.
pub(super) const BLOCK_DEPTH: usize = 512;
/// Floats of the right side that are reused from L2.
const BLOCK_FLOATS: usize = 32 * 1024;
/// Rows of the left side that pass over one block of the right side.
const BLOCK_ROWS: usize = 40 * TILE_ROWS;
/// So few rows that a product waits for the right side's loads.
const FEW_ROWS: usize = 2;

/// `out = start + left * right`.
pub fn product(threads: Threads, out: MatMut, start: Start, left: Mat, right: &Panels) {
    let (rows, cols) = (left.rows(), right.cols());
    assert_eq!((out.rows(), out.cols(), left.cols()), (rows, cols, right.depth()));
    let threads = useful_threads(threads, (rows * cols).saturating_mul(right.depth()));
    let cut = if right.format() == Format::Int8 { Grid::by_rows } else { Grid::new };
    let grid = cut(threads.count(), rows, cols, setup().panel_width);
    let out = out.into_shared();
    threads.for_each(grid.blocks(), &|index| {
        let (rows, cols) = grid.block(index);
        // SAFETY: the grid's blocks do not overlap.
        #[expect(unsafe_code)]
        let out = unsafe { out.write(rows.clone(), cols.clone()) };
        product_block(out, start, left.row_block(rows), Right::new(right, cols), &[]);
    });
}

/// `out = start + left * right`, on this thread.
///
/// Meanwhile it prefetches `soon` or, if that is empty, the rows of `left` that it is about to use.
pub fn product_block(mut out: MatMut, start: Start, left: Mat, right: Right, soon: &[Region]) {
    if right.cols.is_empty() {
        return;
    }
    assert!(out.rows() == left.rows() && right.first_row + left.cols() <= right.panels.depth());
    if right.panels.format() == Format::Int8 {
        return int8::product_block(out, start, left, &right);
    }
    let per_float = right.panels.format().per_float();
    // In bf16, `first_row` may be the second of a pair. The left side then starts with a zero.
    let (first, leading_zeros) = (right.first_row / per_float, right.first_row % per_float);
    let right = Right { first_row: first, ..right };
    if let Some(amx) = right.panels.format().amx() {
        return on_amx::product(amx, out, start, left, leading_zeros > 0, &right);
    }
    if left.rows() <= FEW_ROWS {
        // Nothing of the right side is used twice, so there is no gain in blocks.
        return in_format(out, start, left, leading_zeros > 0, right, &mut Lookahead::new(soon));
    }
    let depth = (leading_zeros + left.cols()).div_ceil(per_float);
    let column = |depth: usize| (depth * per_float).saturating_sub(leading_zeros).min(left.cols());
    for rows in even_parts(left.rows(), BLOCK_ROWS) {
        for depths in at_least_one_part(depth, BLOCK_DEPTH) {
            let source = left.block(rows.clone(), column(depths.start)..column(depths.end));
            let rest = [source.row_block(rows.len().min(TILE_ROWS)..rows.len()).into()];
            let is_first = rows.start + depths.start == 0;
            let soon = &mut Lookahead::new(if is_first && !soon.is_empty() { soon } else { &rest });
            let out = out.reborrow().block(rows.clone(), 0..right.cols.len());
            let start = if depths.start == 0 { start } else { Start::Output };
            let right = Right { first_row: first + depths.start, ..right.clone() };
            in_format(out, start, source, leading_zeros > 0 && depths.start == 0, right, soon);
        }
    }
}

/// [`multiply`] for a left side in f32.
fn in_format(
    out: MatMut,
    start: Start,
    mut source: Mat,
    leading_zero: bool,
    right: Right,
    soon: &mut Lookahead,
) {
    thread_local!(static PAIRS: RefCell<MatBuf> = RefCell::default());

    match right.panels.format() {
        Format::F32 => multiply(out, start, &mut source, right, soon),
        Format::Bf16 => PAIRS.with_borrow_mut(|pairs| {
            let depth = (usize::from(leading_zero) + source.cols()).div_ceil(2);
            pairs.resize_scratch(source.rows(), depth);
            let mut left = Paired { pairs: pairs.view_mut(), source, leading_zero, ready: 0 };
            multiply(out, start, &mut left, right, soon);
        }),
        Format::Int8 => unreachable!("it has a tile of its own"),
    }
}

/// The left side of a product, as the tile reads it.
///
/// # Safety
/// Each strip must hold its rows, of [`Self::size`]'s depth.
#[expect(unsafe_code)]
pub(super) unsafe trait Left<const STEP: usize> {
    /// The rows and the depth.
    fn size(&self) -> (usize, usize);

    /// Strip number `index` of the rows' [`even_parts`]. Strips are asked for in order.
    fn strip(&mut self, index: usize, rows: Range<usize>) -> Rows;
}

// SAFETY: these are the matrix's own rows.
#[expect(unsafe_code)]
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
    leading_zero: bool,
    /// How many rows have been rounded.
    ready: usize,
}

// SAFETY: these are the rows of `pairs`.
#[expect(unsafe_code)]
unsafe impl Left<1> for Paired<'_> {
    fn size(&self) -> (usize, usize) {
        self.pairs.view().size()
    }

    fn strip(&mut self, _: usize, rows: Range<usize>) -> Rows {
        if self.ready < rows.end {
            let cols = 0..self.pairs.cols();
            let pairs = self.pairs.reborrow().block(rows.clone(), cols);
            pair_columns(pairs, self.source.row_block(rows.clone()), self.leading_zero);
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
    right: Right,
    soon: &mut Lookahead,
) {
    let Right { first_row, ref cols, backwards, .. } = right;
    if cols.is_empty() {
        return;
    }
    let (width, format) = (setup().panel_width, right.panels.format());
    let (height, depth) = left.size();
    assert_eq!(out.rows(), height);
    right.check(depth, out.cols());
    let (out, panels, panel_stride) = (out.raw(), right.values(), right.panel_stride());
    let start = start.rows(out, cols);
    if (1..=FEW_ROWS).contains(&height) {
        let (left, panel) = (left.strip(0, 0..height), panels.as_ptr());
        let strip =
            Strip::<STEP> { out, start, left, panel, panel_stride, depth, ahead: 0, backwards };
        // SAFETY: as below.
        #[expect(unsafe_code)]
        return unsafe { strip.run(format, height, cols.len(), soon) };
    }
    let first_fetcher = height.div_ceil(TILE_ROWS).saturating_sub(UNROLLED);
    let block_panels = (BLOCK_FLOATS / (depth.max(1) * width)).max(1);
    for block in even_parts(cols.len().div_ceil(width), block_panels) {
        let (col, end) = (block.start * width, cols.len().min(block.end * width));
        // The last strips each prefetch a part of the block that comes next. That is the one to the
        // right, or else the first one further down the depth, or else the very first.
        let next = if end < cols.len() {
            block.end * panel_stride + first_row * width
        } else {
            (first_row + depth) % right.panels.rows().max(1) * width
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
                backwards: false,
            };
            // SAFETY: the assertions above put these rows, columns and depths within each
            // operand, and `out` is borrowed exclusively.
            #[expect(unsafe_code)]
            unsafe {
                strip.run(format, rows.len(), end - col, soon)
            };
        }
    }
}
