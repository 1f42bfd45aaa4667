//! The number formats of products. Panels and tiles move floats, whatever those hold.

use super::bf16::{pair_columns, pair_rows};
use super::int8::{Column, quantise_weights};
use crate::cpu::amx::Amx;
use crate::cpu::memory::{Mat, MatBuf};
use crate::cpu::setup::setup;

/// What the operands of a product are rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    Bf16,
    /// Only for inference, whose panels are transposed weights.
    Int8,
}

impl Format {
    /// The steps of a product's depth that one float holds.
    pub fn per_float(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::Bf16 => 2,
            Self::Int8 => 4,
        }
    }

    /// The floats that hold one column of a right side.
    #[inline]
    pub(super) fn floats_for(self, depth: usize) -> usize {
        match self {
            Self::F32 => depth,
            Self::Bf16 => depth.div_ceil(2),
            Self::Int8 => Column::of_depth(depth).floats(),
        }
    }

    /// The matrix unit that multiplies this format, if it is bf16 and not left to the register tile.
    #[inline]
    pub(super) fn amx(self) -> Option<Amx> {
        setup().amx.filter(|_| self == Self::Bf16)
    }

    /// `source` in this format, where the depth runs down its rows.
    pub(super) fn convert_rows<'a>(self, source: Mat<'a>, space: &'a mut MatBuf) -> Mat<'a> {
        match self {
            Self::F32 => source,
            Self::Bf16 => {
                space.resize_scratch(source.rows().div_ceil(2), source.cols());
                pair_rows(space.view_mut(), source);
                space.view()
            }
            Self::Int8 => unreachable!("training in int8 has been refused"),
        }
    }

    /// `source` in this format, where the depth runs along its columns.
    pub(super) fn convert_columns<'a>(self, source: Mat<'a>, space: &'a mut MatBuf) -> Mat<'a> {
        match self {
            Self::F32 => source,
            Self::Bf16 => {
                space.resize_scratch(source.rows(), source.cols().div_ceil(2));
                pair_columns(space.view_mut(), source, false);
                space.view()
            }
            Self::Int8 => {
                space.resize_scratch(source.rows(), self.floats_for(source.cols()));
                quantise_weights(space.view_mut(), source);
                space.view()
            }
        }
    }
}
