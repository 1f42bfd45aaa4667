//! The two forms that a phase's equations can have. Their methods must be `#[inline(always)]`, to get
//! the instructions of the active set.

use fearless_simd::Simd;

use crate::cell::Reach;
use crate::cpu::recurrence::backward_row::{BackwardBlock, BackwardRow, BackwardUnits};
use crate::cpu::recurrence::forward_row::{ForwardBlock, ForwardRow, ForwardUnits};

/// The equations for one vector of units, in a phase with `Reach::Unit`.
pub(super) trait UnitEquations {
    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>);
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>);
}

/// The equations for one token, in a phase with `Reach::Row`. They can pass over its units many times.
pub(super) trait RowEquations {
    const REACH: Reach = Reach::Row;

    fn forward<S: Simd>(simd: S, row: ForwardRow);
    fn backward<S: Simd>(simd: S, row: BackwardRow);
}

impl<E: UnitEquations> RowEquations for E {
    const REACH: Reach = Reach::Unit;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, row: ForwardRow) {
        for_spans!(simd, row.units(), |span| <E as UnitEquations>::forward(simd, row.at(span)));
    }

    #[inline(always)]
    fn backward<S: Simd>(simd: S, row: BackwardRow) {
        for_spans!(simd, row.units(), |span| <E as UnitEquations>::backward(simd, row.at(span)));
    }
}

/// Equations, compiled into loops over a block for every instruction set.
pub(super) struct Compiled {
    pub reach: Reach,
    pub forward: fn(&ForwardBlock),
    pub backward: fn(&BackwardBlock),
}

impl Compiled {
    /// Each loop works on its own copy of the block. The compiler then knows that no store changes
    /// it, and keeps its fields in registers.
    pub fn of<E: RowEquations>() -> Self {
        Self {
            reach: E::REACH,
            forward: |block| {
                vectorized!(|simd| {
                    let block = *block;
                    for row in block.rows() {
                        E::forward(simd, row);
                    }
                })
            },
            backward: |block| {
                vectorized!(|simd| {
                    let block = *block;
                    for row in block.rows() {
                        E::backward(simd, row);
                    }
                })
            },
        }
    }
}
