//! Matrix products: blocked for the caches, and split among threads by blocks of the output.

use std::ops::Range;

use super::elementwise::add_rows;
use super::panels::panel_width;
use super::parallel::{self, even_parts, part};
use super::tile::{Strip, TILE_ROWS, UNROLLED};
use super::transpose::transpose;
use super::{Buffer, Mat, MatMut, Panels};

/// The depth of a block: a tile's rows of the left side then fill under half of a 32 KiB L1.
const BLOCK_DEPTH: usize = 512;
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

fn useful_threads(threads: usize, work: usize) -> usize {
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
    // Every task reads the whole of the side that is not cut, so the longer one is cut.
    let each = if threads == 1 { 1 } else { rows.max(cols) / (threads * TASK_SIDE) };
    let tasks = threads * each.clamp(1, 8);
    let out = out.share();
    parallel::for_each(threads, tasks, |task| {
        let (rows, cols) = if rows >= cols {
            (part(rows, TILE_ROWS, tasks, task), 0..cols)
        } else {
            (0..rows, part(cols, panel_width(), tasks, task))
        };
        // SAFETY: the tasks' blocks do not overlap.
        let out = unsafe { out.write(rows.clone(), cols.clone()) };
        product_block(out, start, left.row_block(rows), right, 0, cols);
    });
}

/// `out = start + left * right[first_row.., cols]`, on this thread. `cols` must start a panel.
pub(super) fn product_block(
    mut out: MatMut,
    start: Start,
    left: Mat,
    right: &Panels,
    first_row: usize,
    cols: Range<usize>,
) {
    if cols.is_empty() {
        return;
    }
    let width = panel_width();
    assert_eq!((out.rows(), out.cols()), (left.rows(), cols.len()));
    assert!(
        cols.start.is_multiple_of(width)
            && cols.end <= right.cols()
            && first_row + left.cols() <= right.depth()
    );
    let (out_first, out_stride) = out.raw();
    let (left_first, left_stride) = left.raw();
    let mut start = match start {
        Start::Zero => None,
        Start::Bias(bias) => Some((bias[cols.clone()].as_ptr(), 0)),
        Start::Output => Some((out_first.cast_const(), out_stride)),
    };
    let panel_stride = right.depth() * width;
    let panels = &right.values()[cols.start / width * panel_stride + first_row * width..];
    // With no depth there is still the start to write.
    for depths in even_parts(left.cols(), BLOCK_DEPTH).chain((left.cols() == 0).then_some(0..0)) {
        let block_panels = (BLOCK_FLOATS / (depths.len().max(1) * width)).max(1);
        for block_rows in even_parts(left.rows(), BLOCK_ROWS) {
            for block in even_parts(cols.len().div_ceil(width), block_panels) {
                let (col, end) = (block.start * width, cols.len().min(block.end * width));
                let strips = even_parts(block_rows.len(), TILE_ROWS);
                let first_fetcher = block_rows.len().div_ceil(TILE_ROWS).saturating_sub(UNROLLED);
                for (index, rows) in strips.enumerate() {
                    // The last strips of a block each prefetch a part of the next block.
                    let fetch = |part: usize| {
                        block.len() * panel_stride + part * (depths.len() / UNROLLED) * width
                    };
                    let row = block_rows.start + rows.start;
                    let strip = Strip {
                        out: (out_first.wrapping_add(row * out_stride + col), out_stride),
                        start: start.map_or((std::ptr::null(), 0), |(first, stride)| {
                            (first.wrapping_add(row * stride + col), stride)
                        }),
                        left: (
                            left_first.wrapping_add(row * left_stride + depths.start),
                            left_stride,
                        ),
                        right: (
                            panels[block.start * panel_stride + depths.start * width..].as_ptr(),
                            panel_stride,
                        ),
                        depth: depths.len(),
                        ahead: index.checked_sub(first_fetcher).map_or(0, fetch),
                    };
                    // SAFETY: the assertions above put these rows, columns and depths within each
                    // operand, and `out` is borrowed exclusively.
                    vectorized!(|simd| unsafe { strip.run(simd, rows.len(), end - col) });
                }
            }
        }
        start = Some((out_first.cast_const(), out_stride));
    }
}

/// `out = start + transpose(left) * right`, and `sums +=` the sum of `left`'s rows: the gradients of
/// a weight and its bias, from those of the outputs (`left`) and from the inputs (`right`).
pub fn outer_product(out: MatMut, start: Start, sums: Option<&mut [f32]>, left: Mat, right: Mat) {
    /// Rows of `right` that are laid out at a time, which bounds the workspace.
    const SLAB: usize = 4 * BLOCK_DEPTH;
    /// Rows of `out` in a task, whose part of `left` is transposed into L2.
    const BAND: usize = 16 * TILE_ROWS;

    let (rows, cols) = (left.cols(), right.cols());
    assert_eq!((out.rows(), out.cols(), left.rows()), (rows, cols, right.rows()));
    if left.rows() == 0 {
        return product(out, start, Mat::new(&[], rows, 0), &Panels::of(right));
    }
    let (out, sums) = (out.share(), sums.map(|sums| MatMut::new(sums, 1, rows).share()));
    for slab in even_parts(left.rows(), SLAB) {
        let panels = Panels::of(right.row_block(slab.clone()));
        let threads = useful_threads(parallel::threads(), rows * cols * slab.len());
        let tasks = rows.div_ceil(BAND).next_multiple_of(threads);
        parallel::for_each(threads, tasks, |task| {
            let band = part(rows, TILE_ROWS, tasks, task);
            let mut scratch = Buffer::stale(band.len() * BLOCK_DEPTH.min(slab.len()));
            for depths in even_parts(slab.len(), BLOCK_DEPTH) {
                let block = left.row_block(slab.clone()).block(depths.clone(), band.clone());
                if let Some(sums) = sums {
                    // SAFETY: each task has its own band.
                    add_rows(unsafe { sums.write(0..1, band.clone()) }.row(0), block);
                }
                let mut turned = MatMut::new(
                    &mut scratch[..band.len() * depths.len()],
                    band.len(),
                    depths.len(),
                );
                transpose(turned.reborrow(), block);
                // SAFETY: each task has its own band.
                let out = unsafe { out.write(band.clone(), 0..cols) };
                let start = if slab.start + depths.start == 0 { start } else { Start::Output };
                product_block(out, start, turned.view(), &panels, depths.start, 0..cols);
            }
        });
    }
}
