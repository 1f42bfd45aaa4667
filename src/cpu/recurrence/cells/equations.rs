//! The two forms that a phase's equations can have. Their methods must be `#[inline(always)]`, to get
//! the instructions of the active set.

use fearless_simd::Simd;

use crate::cell::Reach;
use crate::cpu::recurrence::backward_row::{BackwardBlock, BackwardRow, BackwardUnits};
use crate::cpu::recurrence::forward_row::{ForwardBlock, ForwardRow, ForwardUnits};
use crate::parts::even_parts;

/// Rows whose gates stay in cache from the first pass to the second.
const ROWS_TOGETHER: usize = 16;

/// The equations for one vector of units, in a phase with `Reach::Unit`.
pub(super) trait UnitEquations {
    /// A first pass, which may leave values in the slots for [`Self::forward`]. One activation that
    /// waits for another is too long a chain for the CPU to overlap with the next units' work.
    #[inline(always)]
    fn open_gates<S: Simd>(_: S, _: ForwardUnits<S>) {}

    fn forward<S: Simd>(simd: S, at: ForwardUnits<S>);
    fn backward<S: Simd>(simd: S, at: BackwardUnits<S>);
}

/// The equations for all of one token's units, in a phase with `Reach::Row`. They can pass over those
/// many times.
pub(super) trait RowEquations {
    fn forward<S: Simd>(simd: S, row: ForwardRow);
    fn backward<S: Simd>(simd: S, row: BackwardRow);
}

/// Equations, compiled into loops over a block for every instruction set.
///
/// Each loop works on its own copy of the block. The compiler then knows that no store changes it, and
/// keeps its fields in registers.
pub(super) struct Compiled {
    pub reach: Reach,
    pub forward: fn(&ForwardBlock),
    pub backward: fn(&BackwardBlock),
}

impl Compiled {
    pub fn of<E: UnitEquations>() -> Self {
        Self {
            reach: Reach::Unit,
            forward: |block| vectorized!(|simd| forward_by_unit::<E, _>(simd, &{ *block })),
            backward: |block| {
                vectorized!(|simd| {
                    let block = *block;
                    for row in (0..block.d_result.rows()).map(|row| block.row(row)) {
                        for_spans!(simd, row.units(), |span| E::backward(simd, row.at(span)));
                    }
                })
            },
        }
    }

    pub fn of_rows<E: RowEquations>() -> Self {
        Self {
            reach: Reach::Row,
            forward: |block| {
                vectorized!(|simd| {
                    let block = *block;
                    for row in 0..block.result.rows() {
                        E::forward(simd, block.row(row));
                    }
                })
            },
            backward: |block| {
                vectorized!(|simd| {
                    let block = *block;
                    for row in 0..block.d_result.rows() {
                        E::backward(simd, block.row(row));
                    }
                })
            },
        }
    }
}

#[inline(always)]
fn forward_by_unit<E: UnitEquations, S: Simd>(simd: S, block: &ForwardBlock) {
    let (count, units) = (block.result.rows(), block.result.cols());
    // With the rows in the inner loop, the checks of a span are made once for all of them. But the
    // CPU then prefetches past the last row, and takes cache lines from the thread that works there.
    // So the last rows go one at a time if there is such a thread.
    let together = if block.has_neighbours { count.saturating_sub(ROWS_TOGETHER) } else { count };
    let one_by_one = (together..count).map(|row| row..row + 1);
    for rows in even_parts(together, ROWS_TOGETHER).chain(one_by_one) {
        for_spans!(simd, units, |span| for row in rows.clone() {
            E::open_gates(simd, block.row(row).at(span));
        });
        for_spans!(simd, units, |span| for row in rows.clone() {
            E::forward(simd, block.row(row).at(span));
        });
    }
}
