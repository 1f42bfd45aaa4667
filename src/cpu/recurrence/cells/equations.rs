//! The two forms that a phase's equations can have. Their methods must be `#[inline(always)]`, to get
//! the instructions of the active set.

use fearless_simd::Simd;

use crate::cell::Reach;
use crate::cpu::recurrence::backward_row::{BackwardBlock, BackwardUnits};
use crate::cpu::recurrence::forward_row::{ForwardBlock, ForwardUnits};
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

/// The equations for a task's whole area. With `Reach::Row` it has all of each token's units, and they
/// can pass over those many times.
pub(super) trait BlockEquations {
    const REACH: Reach;

    fn forward<S: Simd>(simd: S, block: &ForwardBlock);
    fn backward<S: Simd>(simd: S, block: &BackwardBlock);
}

impl<E: UnitEquations> BlockEquations for E {
    const REACH: Reach = Reach::Unit;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, block: &ForwardBlock) {
        let (count, units) = (block.result.rows(), block.result.cols());
        // With the rows in the inner loop, the checks of a span are made once for all of them. But the
        // CPU then prefetches past the last row, and takes cache lines from the thread that works there.
        // So the last rows go one at a time if there is such a thread.
        let together =
            if block.has_neighbours { count.saturating_sub(ROWS_TOGETHER) } else { count };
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

    #[inline(always)]
    fn backward<S: Simd>(simd: S, block: &BackwardBlock) {
        for row in (0..block.d_result.rows()).map(|row| block.row(row)) {
            for_spans!(simd, row.units(), |span| E::backward(simd, row.at(span)));
        }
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
    pub fn of<E: BlockEquations>() -> Self {
        Self {
            reach: E::REACH,
            forward: |block| vectorized!(|simd| E::forward(simd, &{ *block })),
            backward: |block| vectorized!(|simd| E::backward(simd, &{ *block })),
        }
    }
}
