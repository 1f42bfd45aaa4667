//! A product in int8: the left side is rounded a block of rows at a time, and a kernel multiplies each.

use std::cell::RefCell;

use super::block::Block;
use super::column::{Column, SHIFT};
use super::quantise::quantise_left;
use super::{on_amx, portable, tile};
use crate::cpu::amx::Amx;
use crate::cpu::matmul::operands::{Right, Start};
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::setup::setup;
use crate::cpu::simd::{QuadIsa, Quads};
use crate::parts::even_parts;

/// Rows of the left side that pass over each panel.
const BLOCK_ROWS: usize = 96;
/// With fewer rows, most of an AMX tile would be empty.
const LEAST_ROWS_FOR_AMX: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kernel {
    Vectors(QuadIsa),
    Amx(Amx),
}

/// `out = start + left * right`, on this thread. It takes the whole depth, and cannot add to `out`.
pub fn product_block(out: MatMut, start: Start, left: Mat, right: &Right) {
    let kernel = match setup().amx {
        Some(amx) if left.rows() >= LEAST_ROWS_FOR_AMX => Kernel::Amx(amx),
        _ => Kernel::Vectors(setup().quads),
    };
    product_by(kernel, out, start, left, right);
}

pub(super) fn product_by(kernel: Kernel, mut out: MatMut, start: Start, left: Mat, right: &Right) {
    thread_local!(static LEVELS: RefCell<MatBuf> = RefCell::default());

    assert!(right.first_row == 0 && left.cols() == right.panels.depth());
    let column = Column::of_depth(left.cols());
    right.check(column.floats(), out.cols());
    let bias = match start {
        Start::Zero => None,
        Start::Bias(bias) => Some(&bias[right.cols.clone()]),
        Start::Output => unreachable!("only a backward pass adds to a result"),
    };
    LEVELS.with_borrow_mut(|levels| {
        // Always the same room, so that a larger batch allocates nothing.
        levels.resize_scratch(BLOCK_ROWS, column.left_quads() + 1);
        for rows in even_parts(left.rows(), BLOCK_ROWS) {
            let own = levels.view_mut().block(0..rows.len(), 0..column.left_quads() + 1);
            quantise_left(own, left.row_block(rows.clone()), kernel.shift());
            kernel.multiply(Block {
                out: out.reborrow().block(rows, 0..right.cols.len()),
                bias,
                left: levels.view(),
                panels: right.values(),
                column,
                backwards: right.backwards,
            });
        }
    });
}

impl Kernel {
    /// What it wants added to the left side's levels.
    fn shift(self) -> u8 {
        fn is_signed<Q: Quads>(_: Q) -> bool {
            Q::IS_LEFT_SIGNED
        }
        match self {
            Self::Vectors(isa) if with_quads!(isa, |quads| is_signed(quads), false) => 0,
            _ => SHIFT,
        }
    }

    fn multiply(self, block: Block) {
        match self {
            Self::Vectors(isa) => {
                with_quads!(isa, |quads| tile::multiply(quads, block), portable::multiply(block))
            }
            Self::Amx(amx) => on_amx::multiply(amx, block),
        }
    }
}
