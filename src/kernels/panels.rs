//! The right-hand side of a product, laid out in the order that the register tile reads it.

use super::tile::panel_width_of;
use super::transpose::transpose;
use super::{Buffer, Mat, MatMut, parallel};

/// A `depth` by `cols` matrix cut into panels one tile wide. Each panel is contiguous and
/// row-major, and the last is padded with zeros.
pub struct Panels {
    values: Buffer,
    depth: usize,
    cols: usize,
}

/// The columns in a panel, with the active instruction set.
pub fn panel_width() -> usize {
    vectorized!(|simd| panel_width_of(simd))
}

fn lanes() -> usize {
    vectorized!(|simd| super::isa::lanes_of(simd))
}

/// The columns that `units` of one gate take in [`Panels::of_gates`]: whole vectors.
pub fn gate_columns(units: usize) -> usize {
    units.next_multiple_of(lanes())
}

/// The fewest units whose interleaved `gates` fill whole panels.
pub fn gate_grain(gates: usize) -> usize {
    let fills = |units: &usize| (units * gates).is_multiple_of(panel_width());
    (lanes()..).step_by(lanes()).find(fills).expect("a panel's worth of units does")
}

impl Panels {
    pub fn of(matrix: Mat) -> Self {
        let mut panels = Self::stale(matrix.rows(), matrix.cols());
        let (depth, cols, width) = (matrix.rows(), matrix.cols(), panel_width());
        let count = cols.div_ceil(width);
        let shared = MatMut::new(&mut panels.values, count, depth * width).share();
        // Bands of rows keep the reads sequential, and the writes several cache lines long.
        let band = parallel::CHUNK.div_ceil(cols.max(1)).max(16);
        parallel::for_each(parallel::threads(), depth.div_ceil(band), |index| {
            let rows = index * band..depth.min((index + 1) * band);
            // SAFETY: each task has its own rows of every panel.
            let mut target =
                unsafe { shared.write(0..count, rows.start * width..rows.end * width) };
            vectorized!(|simd| for panel in 0..count {
                let width = panel_width_of(simd);
                for (row, to) in rows.clone().zip(target.row(panel).chunks_exact_mut(width)) {
                    let rest = &matrix.row(row)[panel * width..];
                    if rest.len() >= width {
                        to.copy_from_slice(&rest[..width]);
                    } else {
                        to.fill(0.0);
                        to[..rest.len()].copy_from_slice(rest);
                    }
                }
            });
        });
        panels
    }

    pub fn of_transposed(matrix: Mat) -> Self {
        Self { cols: matrix.rows(), ..Self::of_gates(matrix, 1) }
    }

    /// The transpose of a matrix whose rows are `gates` blocks, with the blocks interleaved: a
    /// vector of units of each gate in turn. Each gate is padded to [`gate_columns`].
    pub fn of_gates(matrix: Mat, gates: usize) -> Self {
        let (depth, units, width, lanes) =
            (matrix.cols(), matrix.rows() / gates, panel_width(), lanes());
        let mut panels = Self::stale(depth, gates * gate_columns(units));
        let all = MatMut::new(&mut panels.values, panels.cols.div_ceil(width), depth * width);
        parallel::for_rows(all, |index, panel| {
            let vectors = MatMut::new(panel, depth, width).split_cols(width / lanes);
            for (vector, mut target) in (index * width / lanes..).zip(vectors) {
                let (first, gate) = ((vector / gates * lanes).min(units), vector % gates);
                let count = lanes.min(units - first);
                if count < lanes {
                    target.fill(0.0);
                }
                let source = matrix.row_block(gate * units + first..gate * units + first + count);
                transpose(target.block(0..depth, 0..count), source);
            }
        });
        panels
    }

    fn stale(depth: usize, cols: usize) -> Self {
        Self { values: Buffer::stale(depth * cols.next_multiple_of(panel_width())), depth, cols }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.values
    }
}
