//! Products with a transposed left side: the gradients of weights.

use std::ops::Range;

use fearless_simd::{f32x8, prelude::*};

use super::bf16::{Format, pair_rows};
use super::elementwise::add_rows;
use super::lookahead::Lookahead;
use super::matrix::Rows;
use super::parallel::{self, even_parts, part};
use super::product::{BLOCK_DEPTH, Left, multiply, product, useful_threads};
use super::tile::TILE_ROWS;
use super::{Mat, MatMut, Panels, Sheet, Start};

/// Rows of the result in a task, whose part of the left side is copied into L2.
const BAND: usize = 12 * TILE_ROWS;
/// A strip's columns of the left side, with room to move them as one vector.
const STEP: usize = 8;
/// Rows of the left side that are summed, rounded and copied together, while they are in L1.
const TOGETHER: usize = 16;

/// The most rows of its operands that [`outer_product`] takes in one pass over the result.
pub fn outer_rows(format: Format) -> usize {
    BLOCK_DEPTH * format.per_float()
}

/// `out = start + transpose(left) * right`, and `sums +=` the sum of `left`'s rows: the gradients of
/// a weight and its bias, from those of the outputs (`left`) and from the inputs (`right`).
pub fn outer_product(
    out: MatMut,
    start: Start,
    sums: Option<&mut [f32]>,
    left: Mat,
    right: Mat,
    format: Format,
) {
    let rows = left.cols();
    let cols = right.cols();
    assert_eq!((out.rows(), out.cols(), left.rows()), (rows, cols, right.rows()));
    if left.rows() == 0 {
        return product(out, start, Mat::new(&[], rows, 0), &Panels::of(right, format));
    }
    let (out, sums) = (out.share(), sums.map(|sums| MatMut::new(sums, 1, rows).share()));
    for slab in even_parts(left.rows(), outer_rows(format)) {
        let panels = Panels::of(right.row_block(slab.clone()), format);
        let threads = useful_threads(parallel::threads(), rows * cols * slab.len());
        let tasks = rows.div_ceil(BAND).next_multiple_of(threads);
        let band_of = |task: usize| part(rows, TILE_ROWS, tasks, task % tasks);
        let block = |task: usize| left.block(slab.clone(), band_of(task));
        let start = if slab.start == 0 { start } else { Start::Output };
        parallel::for_each(threads, tasks, |task| {
            let (band, mut turned) = (band_of(task), Turned::default());
            // SAFETY: each task has its own band.
            let (out, sums) = unsafe {
                (out.write(band.clone(), 0..cols), sums.map(|all| all.write(0..1, band)))
            };
            turned.fill(block(task), sums, format);
            let next = [block(task + 1).into()];
            multiply(out, start, &mut turned, &panels, 0, 0..cols, &mut Lookahead::new(&next));
        });
    }
}

/// A matrix seen as its transpose. Each strip of its columns is copied out with its rows [`STEP`]
/// apart, which takes no shuffles.
#[derive(Default)]
struct Turned {
    /// One row for each strip.
    strips: Sheet,
    pairs: Sheet,
    cols: usize,
}

// SAFETY: `fill` gives each strip `STEP` floats for each step of the depth.
unsafe impl Left<STEP> for Turned {
    fn size(&self) -> (usize, usize) {
        (self.cols, self.strips.view().cols() / STEP)
    }

    fn strip(&mut self, index: usize, _: Range<usize>) -> Rows {
        self.strips.view().raw().from(index, 0).with_stride(1)
    }
}

impl Turned {
    /// Takes `matrix` in `format`, and adds its rows to `sums` while they are in cache.
    fn fill(&mut self, matrix: Mat, mut sums: Option<MatMut>, format: Format) {
        let (rows, per_float) = (matrix.rows(), format.per_float());
        self.cols = matrix.cols();
        self.strips.resize(self.cols.div_ceil(TILE_ROWS), STEP * rows.div_ceil(per_float));
        for first in (0..rows).step_by(TOGETHER) {
            let mut source = matrix.row_block(first..rows.min(first + TOGETHER));
            if let Some(sums) = &mut sums {
                add_rows(sums.row(0), source);
            }
            if format == Format::Bf16 {
                self.pairs.resize(source.rows().div_ceil(2), self.cols);
                pair_rows(self.pairs.view_mut(), source);
                source = self.pairs.view();
            }
            let (strips, start) = (self.strips.view_mut(), first / per_float * STEP);
            let all = 0..strips.rows();
            copy_strips(strips.block(all, start..start + source.rows() * STEP), source);
        }
    }
}

fn copy_strips(mut strips: MatMut, source: Mat) {
    vectorized!(|simd| for (index, cols) in even_parts(source.cols(), TILE_ROWS).enumerate() {
        let (steps, from) = (strips.row(index).as_chunks_mut::<STEP>().0, source.raw());
        assert_eq!(steps.len(), source.rows());
        if cols.start + STEP <= source.cols() {
            for (row, step) in steps.iter_mut().enumerate() {
                // SAFETY: the two checks above put these floats in the source.
                *step = f32x8::load_array(simd, unsafe { *from.at(row, cols.start).cast() }).into();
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
