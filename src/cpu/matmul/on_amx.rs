//! Products in bf16 on [AMX](crate::cpu::amx). A tile is two by two registers of sums.
//!
//! Panels of pairs are already what the unit reads. It takes the depth in *chunks* of 16 pairs, so the
//! left side, and the last chunk of the right, are copied and padded with zeros. Chunks are counted
//! from the product's first row, which makes results the same for any cut of its rows and columns.

use std::cell::RefCell;
use std::ops::Range;

use super::bf16::{pair_columns, pair_rows};
use super::operands::{Right, Start};
use super::transpose::transpose;
use crate::cpu::amx::{Amx, Model, SIDE, Shapes, Unit};
use crate::cpu::memory::{Mat, MatBuf, MatMut, Rows};
use crate::cpu::setup::setup;

/// The pairs in a block's depth: a tile's rows of the left side then fill two thirds of L1.
const BLOCK_DEPTH: usize = 16 * SIDE;
/// The rows and the columns of a block. Its part of each operand fills an eighth of L2.
const BLOCK_SIDE: usize = 16 * SIDE;

// Registers 0 to 3 are the sums, row by row.
const UPPER: u8 = 4;
const LOWER: u8 = 5;
const NEAR: u8 = 6;
const FAR: u8 = 7;

/// `out = start + left * right`, where `right.first_row` counts pairs. With `leading_zero`, a column of
/// zeros comes before `left`.
pub fn product(amx: Amx, out: MatMut, start: Start, left: Mat, leading_zero: bool, right: &Right) {
    let zeros = usize::from(leading_zero);
    let column = |pair: usize| (2 * pair).saturating_sub(zeros).min(left.cols());
    let depth = (zeros + left.cols()).div_ceil(2);
    in_blocks(amx, out, start, depth, right, &|pairs, rows, depths| {
        let source = left.block(rows, column(depths.start)..column(depths.end));
        pair_columns(pairs, source, leading_zero && depths.start == 0);
    });
}

/// `out = start + transpose(left) * right`.
pub fn outer_product(amx: Amx, out: MatMut, start: Start, left: Mat, right: &Right) {
    in_blocks(amx, out, start, left.rows().div_ceil(2), right, &|mut pairs, rows, depths| {
        let mut chunk = MatBuf::default();
        for part in steps(0..depths.len(), SIDE) {
            let (first, end) = (depths.start + part.start, depths.start + part.end);
            chunk.resize_scratch(part.len(), rows.len());
            pair_rows(
                chunk.view_mut(),
                left.block(2 * first..left.rows().min(2 * end), rows.clone()),
            );
            transpose(pairs.reborrow().block(0..rows.len(), part), chunk.view());
        }
    });
}

/// `range` in parts of `len`, and then what is left.
fn steps(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |first| first..range.end.min(first + len))
}

/// `pack(pairs, rows, depths)` fills `pairs` with that block of the left side.
type Pack<'a> = &'a dyn Fn(MatMut, Range<usize>, Range<usize>);

fn in_blocks(amx: Amx, mut out: MatMut, start: Start, depth: usize, right: &Right, pack: Pack) {
    thread_local!(static SPACE: RefCell<(MatBuf, MatBuf)> = RefCell::default());

    SPACE.with_borrow_mut(|(pairs, last_chunk)| {
        for depths in steps(0..depth, BLOCK_DEPTH).chain((depth == 0).then_some(0..0)) {
            let start = if depths.start == 0 { start } else { Start::Output };
            let right = Right { first_row: right.first_row + depths.start, ..right.clone() };
            let padded = depths.len().next_multiple_of(SIDE);
            copy_last_chunk(last_chunk, &right, depths.len());
            for rows in steps(0..out.rows(), BLOCK_SIDE) {
                pairs.resize_scratch(rows.len(), padded);
                pack(
                    pairs.view_mut().block(0..rows.len(), 0..depths.len()),
                    rows.clone(),
                    depths.clone(),
                );
                pairs.view_mut().block(0..rows.len(), depths.len()..padded).fill(0.0);
                let out = out.reborrow().block(rows, 0..right.cols.len());
                let block =
                    Block::new(out, start, pairs.view(), depths.len(), &right, last_chunk.view());
                match amx {
                    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
                    Amx::Hardware(mut hardware) => block.run(&mut hardware),
                    Amx::Model => block.run(&mut Model::default()),
                }
            }
        }
    });
}

/// Copies the rows of `right` that do not fill a chunk, with zeros below. `copy` gets a row for each panel.
fn copy_last_chunk(copy: &mut MatBuf, right: &Right, depth: usize) {
    let (width, rest) = (setup().panel_width, depth % SIDE);
    let count = if rest == 0 { 0 } else { right.cols.len().div_ceil(width) };
    copy.resize_scratch(count, SIDE * width);
    for panel in 0..count {
        let source = &right.values()[panel * right.panel_stride() + (depth - rest) * width..];
        let mut copy = copy.view_mut();
        let (values, zeros) = copy.row(panel).split_at_mut(rest * width);
        values.copy_from_slice(&source[..rest * width]);
        zeros.fill(0.0);
    }
}

/// The operands of one block. [`Block::new`] has checked their sizes.
struct Block<'a> {
    rows: usize,
    cols: usize,
    /// The whole chunks of the depth. `last_chunk` has what is left.
    chunks: usize,
    out: Rows,
    start: Option<Rows>,
    left: Mat<'a>,
    right: &'a Right<'a>,
    last_chunk: Mat<'a>,
}

impl<'a> Block<'a> {
    fn new(
        mut out: MatMut<'a>,
        start: Start<'a>,
        left: Mat<'a>,
        depth: usize,
        right: &'a Right<'a>,
        last_chunk: Mat<'a>,
    ) -> Self {
        let (rows, cols) = (out.rows(), out.cols());
        assert_eq!((left.rows(), left.cols()), (rows, depth.next_multiple_of(SIDE)));
        right.check(depth, cols);
        let out = out.raw();
        let start = start.rows(out, &right.cols);
        Self { rows, cols, chunks: depth / SIDE, out, start, left, right, last_chunk }
    }

    fn run(&self, unit: &mut impl Unit) {
        // A register's columns must lie in one panel.
        let half = SIDE.min(setup().panel_width);
        let mut configured = (0, 0);
        for block in steps(0..self.cols, BLOCK_SIDE) {
            for rows in steps(0..self.rows, 2 * SIDE) {
                for cols in steps(block.clone(), 2 * half) {
                    if configured != (rows.len(), cols.len()) {
                        configured = (rows.len(), cols.len());
                        unit.configure(shapes(rows.len(), cols.len(), half));
                    }
                    // SAFETY: the tile lies in the block, and the registers have its shapes.
                    #[expect(unsafe_code)]
                    unsafe {
                        self.tile(unit, rows.clone(), cols, half)
                    };
                }
            }
        }
        unit.release();
    }

    /// # Safety
    /// The rows and columns must lie in the block, and the unit must have their [`shapes`].
    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn tile(
        &self,
        unit: &mut impl Unit,
        rows: Range<usize>,
        cols: Range<usize>,
        half: usize,
    ) {
        let (has_lower, has_far) = (rows.len() > SIDE, cols.len() > half);
        let (left, width) = (self.left.raw().from(rows.start, 0), setup().panel_width);
        let (row, col) = (rows.start, cols.start);
        // Calls a method for each register of sums that is in use, with its place in a matrix.
        macro_rules! each_sum {
            ($method:ident $(, $matrix:expr)?) => {{
                unit.$method::<0>($($matrix.at(row, col), $matrix.stride())?);
                if has_far {
                    unit.$method::<1>($($matrix.at(row, col + half), $matrix.stride())?);
                }
                if has_lower {
                    unit.$method::<2>($($matrix.at(row + SIDE, col), $matrix.stride())?);
                }
                if has_lower && has_far {
                    unit.$method::<3>($($matrix.at(row + SIDE, col + half), $matrix.stride())?);
                }
            }};
        }
        let [near, far] = [col, col + half].map(|col| self.columns(col));
        // SAFETY: the caller's promise. Each operand is padded to whole chunks.
        unsafe {
            match self.start {
                Some(start) => each_sum!(load, start),
                None => each_sum!(zero),
            }
            for chunk in 0..self.left.cols() / SIDE {
                let from = |(whole, last): (*const f32, *const f32)| {
                    if chunk < self.chunks { whole.add(chunk * SIDE * width) } else { last }
                };
                unit.load::<UPPER>(left.at(0, chunk * SIDE), left.stride());
                unit.load::<NEAR>(from(near), width);
                unit.multiply_add::<0, UPPER, NEAR>();
                if has_far {
                    unit.load::<FAR>(from(far), width);
                    unit.multiply_add::<1, UPPER, FAR>();
                }
                if has_lower {
                    unit.load::<LOWER>(left.at(SIDE, chunk * SIDE), left.stride());
                    unit.multiply_add::<2, LOWER, NEAR>();
                }
                if has_lower && has_far {
                    unit.multiply_add::<3, LOWER, FAR>();
                }
            }
            each_sum!(store, self.out);
        }
    }

    /// Where the columns from `col` start: in the panels, and in the copy of their last chunk.
    #[inline(always)]
    fn columns(&self, col: usize) -> (*const f32, *const f32) {
        let (panel, within) = (col / setup().panel_width, col % setup().panel_width);
        let whole =
            self.right.values().as_ptr().wrapping_add(panel * self.right.panel_stride() + within);
        (whole, self.last_chunk.raw().at(panel, within))
    }
}

/// The registers' shapes for a tile of `rows` by `cols`, whose near registers have up to `half` columns.
fn shapes(rows: usize, cols: usize, half: usize) -> Shapes {
    let (upper, lower) = (rows.min(SIDE), rows.saturating_sub(SIDE));
    let (near, far) = (cols.min(half), cols.saturating_sub(half));
    let sums = [(upper, near), (upper, far), (lower, near), (lower, far)];
    let operands = [(upper, SIDE), (lower, SIDE), (SIDE, near), (SIDE, far)];
    let unless_empty = |(rows, cols)| if rows * cols == 0 { (0, 0) } else { (rows, cols) };
    std::array::from_fn(|register| unless_empty([sums, operands].as_flattened()[register]))
}
