//! Products with a transposed left side: the gradients of weights.

use std::ops::Range;

use fearless_simd::{f32x8, prelude::*};

use super::grid::useful_threads;
use super::product::{BLOCK_DEPTH, Left, multiply};
use super::tile::{TILE_ROWS, tile_lanes};
use super::transpose::transpose;
use super::{Format, Panels, Right, Start, on_amx, product};
use crate::Result;
use crate::cpu::kernels::sums::add_rows;
use crate::cpu::memory::{Lookahead, Mat, MatBuf, MatMut, Rows};
use crate::cpu::threads::Threads;
use crate::parts::{even_parts, part};

/// Rows of the result in a task, whose part of the left side is copied into L2.
const TASK_ROWS: usize = 12 * TILE_ROWS;
/// A strip's columns of the left side, with room to move them as one vector.
const STEP: usize = 8;
/// Rows of the left side that are summed, rounded and copied together, while they are in L1.
const TOGETHER: usize = 16;
/// Swapping the operands transposes the result twice, on one thread. That needs this depth, a result of
/// at most so many floats, and this many times the lanes in use.
const DEEP: usize = 192;
const SMALL_RESULT: usize = 1 << 14;
const WORTH_SWAPPING: f32 = 1.15;

/// The most rows of its operands that [`outer_product`] takes in one pass over the result.
pub fn outer_rows(format: Format) -> usize {
    BLOCK_DEPTH * format.per_float()
}

/// `out = start + transpose(left) * right`, and `sums +=` the sum of `left`'s rows: the gradients of
/// a weight and its bias, from those of the outputs (`left`) and from the inputs (`right`).
pub fn outer_product(
    threads: Threads,
    out: MatMut,
    start: Start,
    sums: Option<&mut [f32]>,
    left: Mat,
    right: Mat,
    format: Format,
) -> Result<()> {
    let rows = left.cols();
    let cols = right.cols();
    assert_eq!((out.rows(), out.cols(), left.rows()), (rows, cols, right.rows()));
    if left.rows() == 0 {
        let panels = Panels::of(threads, right, format)?;
        product(threads, out, start, Mat::new(&[], rows, 0), &panels);
        return Ok(());
    }
    let may_swap = left.rows() >= DEEP && (1..=SMALL_RESULT).contains(&(rows * cols));
    if may_swap && lanes_used(rows) > WORTH_SWAPPING * lanes_used(cols) {
        if let Some(sums) = sums {
            add_rows(sums, left);
        }
        return by_its_transpose(threads, out, start, left, right, format);
    }
    let out = out.into_shared();
    let sums = sums.map(|sums| MatMut::new(sums, 1, rows).into_shared());
    for depths in even_parts(left.rows(), outer_rows(format)) {
        let panels = Panels::of(threads, right.row_block(depths.clone()), format)?;
        let threads = useful_threads(threads, (rows * cols).saturating_mul(depths.len()));
        let tasks = rows.div_ceil(TASK_ROWS).next_multiple_of(threads.count());
        let tasks = tasks.min(rows.div_ceil(TILE_ROWS));
        let rows_of = |task: usize| part(rows, TILE_ROWS, tasks, task % tasks);
        let left_of = |task: usize| left.block(depths.clone(), rows_of(task));
        let start = if depths.start == 0 { start } else { Start::Output };
        threads.for_each(tasks, &|task| {
            let own = rows_of(task);
            // SAFETY: each task has its own rows of the result, and their sums.
            #[expect(unsafe_code)]
            let (out, sums) =
                unsafe { (out.write(own.clone(), 0..cols), sums.map(|all| all.write(0..1, own))) };
            if let Some(amx) = format.amx() {
                if let Some(mut sums) = sums {
                    add_rows(sums.row(0), left_of(task));
                }
                return on_amx::outer_product(
                    amx,
                    out,
                    start,
                    left_of(task),
                    &Right::whole(&panels),
                );
            }
            let mut left = TransposedLeft::new(left_of(task), sums, format);
            let next = [left_of(task + 1).into()];
            multiply(out, start, &mut left, Right::whole(&panels), &mut Lookahead::new(&next));
        });
    }
    Ok(())
}

/// The part of a tile's work that is of use in a result of `cols` columns. A tile of one vector takes
/// nearly as long as one of two.
fn lanes_used(cols: usize) -> f32 {
    cols as f32 / cols.max(1).next_multiple_of(2 * tile_lanes()) as f32
}

/// [`outer_product`] with its operands swapped, for a narrow result whose transpose fills more lanes.
fn by_its_transpose(
    threads: Threads,
    mut out: MatMut,
    start: Start,
    left: Mat,
    right: Mat,
    format: Format,
) -> Result<()> {
    let mut transposed = MatBuf::unfilled(out.cols(), out.rows())?;
    let start = match start {
        Start::Zero => Start::Zero,
        Start::Output => {
            transpose(transposed.view_mut(), out.view());
            Start::Output
        }
        Start::Bias(_) => unreachable!("a gradient starts from zeros or from its sum so far"),
    };
    outer_product(threads, transposed.view_mut(), start, None, right, left, format)?;
    transpose(out.reborrow(), transposed.view());
    Ok(())
}

/// The transpose of a matrix, as the left side of a product. The columns that make one strip are
/// copied out row after row, [`STEP`] floats apart, which takes no shuffles.
struct TransposedLeft {
    /// One row for each strip.
    strips: MatBuf,
    /// The columns of the matrix, and so the rows of the left side.
    cols: usize,
}

// SAFETY: `new` gives each strip `STEP` floats for each step of the depth.
#[expect(unsafe_code)]
unsafe impl Left<STEP> for TransposedLeft {
    fn size(&self) -> (usize, usize) {
        (self.cols, self.strips.view().cols() / STEP)
    }

    fn strip(&mut self, index: usize, _: Range<usize>) -> Rows {
        self.strips.view().raw().from(index, 0).with_stride(1)
    }
}

impl TransposedLeft {
    /// Takes `matrix` in `format`, and adds its rows to `sums` while they are in cache.
    fn new(matrix: Mat, mut sums: Option<MatMut>, format: Format) -> Self {
        let (rows, cols, per_float) = (matrix.rows(), matrix.cols(), format.per_float());
        let count = cols.div_ceil(TILE_ROWS);
        let mut strips = MatBuf::default();
        strips.resize_scratch(count, STEP * rows.div_ceil(per_float));
        let mut space = MatBuf::default();
        for first in (0..rows).step_by(TOGETHER) {
            let source = matrix.row_block(first..rows.min(first + TOGETHER));
            if let Some(sums) = &mut sums {
                add_rows(sums.row(0), source);
            }
            let (source, start) =
                (format.convert_rows(source, &mut space), first / per_float * STEP);
            let target = strips.view_mut().block(0..count, start..start + source.rows() * STEP);
            copy_strips(target, source);
        }
        Self { strips, cols }
    }
}

fn copy_strips(mut strips: MatMut, source: Mat) {
    vectorized!(|simd| for (index, cols) in even_parts(source.cols(), TILE_ROWS).enumerate() {
        let (steps, from) = (strips.row(index).as_chunks_mut::<STEP>().0, source.raw());
        assert_eq!(steps.len(), source.rows());
        if cols.start + STEP <= source.cols() {
            for (row, step) in steps.iter_mut().enumerate() {
                // SAFETY: the two checks above put these floats in the source.
                #[expect(unsafe_code)]
                let floats = unsafe { *from.at(row, cols.start).cast() };
                *step = f32x8::load_array(simd, floats).into();
            }
        } else {
            for (row, step) in steps.iter_mut().enumerate() {
                for (to, from) in step.iter_mut().zip(&source.row(row)[cols.start..]) {
                    *to = *from;
                }
            }
        }
    });
}
