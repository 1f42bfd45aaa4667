//! Products in int8 as plain loops, which the compiler can vectorise on any CPU. It too has short sums.

use bytemuck::cast_slice;

use super::block::Block;
use super::column::{GROUP, QUAD};
use crate::cpu::setup::setup;

/// Columns that are summed together. Every panel's width is a multiple.
const COLS: usize = 8;

pub fn multiply(mut block: Block) {
    let (column, cols, width) = (block.column, block.out.cols(), setup().panel_width);
    for col in (0..cols).step_by(COLS) {
        for row in 0..block.out.rows() {
            let left: &[[u8; QUAD]] = cast_slice(&block.left.row(row)[..column.quads]);
            let mut sums = [0i32; COLS];
            for (group, left) in left.chunks(GROUP).enumerate() {
                let right = block.right(column.first_quad() + group * GROUP, col);
                let corrections = block.right(column.group_corrections().start + group, col);
                let corrections: &[i16] = cast_slice(&corrections[..COLS]);
                let places = sums_by_place(left, right, width);
                for half in 0..2 * COLS {
                    let short = places[2 * half].wrapping_add(places[2 * half + 1]);
                    sums[half / 2] += i32::from(short.wrapping_add(corrections[half]));
                }
            }
            block.finish(row, col..cols.min(col + COLS), &sums);
        }
    }
}

/// For each place in each column's quad, the sum of a group's products. It may wrap around.
#[inline(always)]
fn sums_by_place(left: &[[u8; QUAD]], right: &[f32], width: usize) -> [i16; COLS * QUAD] {
    let mut sums = [0i16; COLS * QUAD];
    for (index, left) in left.iter().enumerate() {
        let left = [left.map(i16::from); COLS];
        let right: &[i8] = cast_slice(&right[index * width..][..COLS]);
        for ((sum, left), &right) in sums.iter_mut().zip(left.as_flattened()).zip(right) {
            *sum = sum.wrapping_add(left * i16::from(right));
        }
    }
    sums
}
