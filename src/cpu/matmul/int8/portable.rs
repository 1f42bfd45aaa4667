//! Products in int8 without any special instruction.

use bytemuck::cast_slice;

use super::block::Block;
use super::column::{Column, QUAD};
use crate::cpu::setup::setup;

/// Columns that are summed together. Every panel's width is a multiple.
const COLS: usize = 8;

pub fn multiply(mut block: Block) {
    let (column, cols) = (block.column, block.out.cols());
    for col in (0..cols).step_by(COLS) {
        let corrections: &[i32] = cast_slice(&block.right(Column::CORRECTION, col)[..COLS]);
        for row in 0..block.out.rows() {
            let left: &[[u8; QUAD]] = cast_slice(&block.left.row(row)[..column.quads]);
            let mut sums: [i32; COLS] = std::array::from_fn(|index| corrections[index]);
            if !left.is_empty() {
                let right = block.right(column.first_quad(), col).chunks(setup().panel_width);
                for (left, right) in left.iter().zip(right) {
                    for (sum, right) in sums.iter_mut().zip(cast_slice(&right[..COLS])) {
                        *sum = sum.wrapping_add(dot(left, right));
                    }
                }
            }
            block.finish(row, col..cols.min(col + COLS), &sums);
        }
    }
}

#[inline(always)]
fn dot(left: &[u8; QUAD], right: &[i8; QUAD]) -> i32 {
    left.iter().zip(right).map(|(&left, &right)| i32::from(left) * i32::from(right)).sum()
}
