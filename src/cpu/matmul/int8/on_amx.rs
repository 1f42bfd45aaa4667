//! Products in int8 on [AMX](crate::cpu::amx). A tile is two by two registers of sums.
//!
//! Every tile is computed in full, and only its real rows and columns are kept. So the registers keep
//! one shape throughout.

use bytemuck::cast_slice;

use super::block::Block;
use super::column::Column;
use crate::cpu::amx::{Amx, Model, SIDE, Unit};
use crate::cpu::setup::setup;

/// The rows of a tile. The left side must have a multiple of them.
pub const ROWS: usize = 2 * SIDE;

// Registers 0 to 3 are the sums, row by row.
const UPPER: u8 = 4;
const LOWER: u8 = 5;
const NEAR: u8 = 6;
const FAR: u8 = 7;

/// The bits of a tile's sums: those of its near columns, and of its far ones.
type Sums = [[[f32; SIDE]; ROWS]; 2];

pub fn multiply(amx: Amx, block: Block) {
    match amx {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        Amx::Hardware(mut hardware) => multiply_on(&mut hardware, block),
        Amx::Model => multiply_on(&mut Model::default(), block),
    }
}

fn multiply_on(unit: &mut impl Unit, mut block: Block) {
    block.check();
    assert!(block.left.rows().is_multiple_of(ROWS) && block.column.quads.is_multiple_of(SIDE));
    let (rows, cols) = (block.out.rows(), block.out.cols());
    // A register's columns must lie in one panel.
    let half = SIDE.min(setup().panel_width);
    let mut shapes = [(SIDE, half); 8];
    shapes[usize::from(UPPER)..=usize::from(LOWER)].fill((SIDE, SIDE));
    unit.configure(shapes);
    for near in (0..cols).step_by(2 * half) {
        // If there are no far columns, the near ones are computed twice.
        let far = if near + half < cols { near + half } else { near };
        for first in (0..rows).step_by(ROWS) {
            // SAFETY: the checks above give both sides whole chunks, and the left side whole tiles.
            #[expect(unsafe_code)]
            let sums = unsafe { tile(unit, &block, first, near, far) };
            vectorized!(|_simd| for (col, sums) in [near, far].into_iter().zip(&sums) {
                for (row, sums) in (first..rows).zip(sums) {
                    block.finish(row, col..cols.min(col + half), cast_slice(sums));
                }
            });
        }
    }
    unit.release();
}

/// # Safety
/// The left side must have [`ROWS`] from `row`, and the registers the shapes that [`multiply_on`] gives.
#[inline(always)]
#[expect(unsafe_code)]
unsafe fn tile(unit: &mut impl Unit, block: &Block, row: usize, near: usize, far: usize) -> Sums {
    let (left, width) = (block.left.raw().from(row, 0), setup().panel_width);
    let right = |place: usize, col: usize| block.right(place, col).as_ptr();
    let mut sums: Sums = [[[0.0; SIDE]; ROWS]; 2];
    // SAFETY: the caller's promise. A stride of 0 gives every row the same corrections.
    unsafe {
        unit.load::<0>(right(Column::CORRECTION, near), 0);
        unit.load::<1>(right(Column::CORRECTION, far), 0);
        unit.load::<2>(right(Column::CORRECTION, near), 0);
        unit.load::<3>(right(Column::CORRECTION, far), 0);
        for quad in (0..block.column.quads).step_by(SIDE) {
            unit.load::<UPPER>(left.at(0, quad), left.stride());
            unit.load::<LOWER>(left.at(SIDE, quad), left.stride());
            unit.load::<NEAR>(right(block.column.first_quad() + quad, near), width);
            unit.load::<FAR>(right(block.column.first_quad() + quad, far), width);
            unit.multiply_add_bytes::<0, UPPER, NEAR>();
            unit.multiply_add_bytes::<1, UPPER, FAR>();
            unit.multiply_add_bytes::<2, LOWER, NEAR>();
            unit.multiply_add_bytes::<3, LOWER, FAR>();
        }
        unit.store::<0>(sums[0][..SIDE].as_mut_ptr().cast(), SIDE);
        unit.store::<1>(sums[1][..SIDE].as_mut_ptr().cast(), SIDE);
        unit.store::<2>(sums[0][SIDE..].as_mut_ptr().cast(), SIDE);
        unit.store::<3>(sums[1][SIDE..].as_mut_ptr().cast(), SIDE);
    }
    sums
}
