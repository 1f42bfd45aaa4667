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
        let mut panels = Self::stale(matrix.cols(), matrix.rows());
        let (depth, cols, width) = (matrix.cols(), matrix.rows(), panel_width());
        parallel::for_rows(
            MatMut::new(&mut panels.values, cols.div_ceil(width), depth * width),
            |index, panel| {
                let source = matrix.row_block(index * width..cols.min((index + 1) * width));
                if source.rows() < width {
                    panel.fill(0.0);
                }
                transpose(
                    MatMut::new(panel, depth, width).block(0..depth, 0..source.rows()),
                    source,
                );
            },
        );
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
