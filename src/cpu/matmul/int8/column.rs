//! What a panel holds for each column of the right side.

use std::ops::Range;

use crate::cpu::amx::SIDE;
use crate::cpu::setup::setup;

/// The levels in a quad.
pub const QUAD: usize = 4;
/// The quads in a group.
pub const GROUP: usize = 8;
/// What is added to the left side's levels to make them unsigned.
pub const SHIFT: u8 = 128;
/// A group adds less than 2^16 to a sum, so up to this depth every sum fits in 32 bits.
pub const MOST_DEPTH: usize = (1 << 15) * GROUP * QUAD;

/// The places of a column's floats, and so the rows of a panel. In order, they hold the scale, the
/// correction for the whole sum, the corrections for each group's two short sums, and the quads.
#[derive(Clone, Copy)]
pub struct Column {
    pub quads: usize,
}

impl Column {
    pub const SCALE: usize = 0;
    pub const CORRECTION: usize = 1;

    /// Zeros fill the last quad, and the last chunk that AMX takes.
    #[inline]
    pub fn of_depth(depth: usize) -> Self {
        let chunk = if setup().amx.is_some() { SIDE } else { 1 };
        Self { quads: depth.div_ceil(QUAD).next_multiple_of(chunk) }
    }

    /// The quads in a row of the left side, which has whole groups. Its scale follows them.
    #[inline]
    pub fn left_quads(self) -> usize {
        self.quads.next_multiple_of(GROUP)
    }

    #[inline]
    pub fn group_corrections(self) -> Range<usize> {
        2..2 + self.quads.div_ceil(GROUP)
    }

    #[inline]
    pub fn first_quad(self) -> usize {
        self.group_corrections().end
    }

    #[inline]
    pub fn floats(self) -> usize {
        self.first_quad() + self.quads
    }
}
