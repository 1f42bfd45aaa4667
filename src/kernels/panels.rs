//! The right-hand side of a product, laid out in the order that the register tile reads it.

use super::bf16::{Format, pair_columns, pair_rows};
use super::parallel::{self, even_parts};
use super::registers::Registers;
use super::transpose::transpose;
use super::{Buffer, Mat, MatMut, Sheet};

/// A `depth` by `cols` matrix cut into panels one tile wide. Each panel is contiguous and
/// row-major, and the last is padded with zeros. In bf16 a row of a panel holds two of the matrix.
pub struct Panels {
    values: Buffer,
    depth: usize,
    cols: usize,
    format: Format,
}

/// The columns in a panel, with the active instruction set.
pub fn panel_width() -> usize {
    with_registers!(|registers| registers.panel_width())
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
    let (lanes, width) = (lanes(), panel_width());
    let fills = |units: &usize| (units * gates).is_multiple_of(width);
    (lanes..).step_by(lanes).find(fills).expect("a panel's worth of units does")
}

impl Panels {
    pub fn of(matrix: Mat, format: Format) -> Self {
        /// Rows that are read side by side: few enough for the hardware to prefetch each.
        const TOGETHER: usize = 8;

        let mut panels = Self::stale(matrix.rows(), matrix.cols(), format);
        let (rows, cols, width) = (panels.rows(), matrix.cols(), panel_width());
        let count = cols.div_ceil(width);
        let shared = MatMut::new(&mut panels.values, count, rows * width).share();
        let band = parallel::CHUNK.div_ceil(cols.max(1)).next_multiple_of(TOGETHER);
        parallel::for_each(parallel::threads(), rows.div_ceil(band), |index| {
            let mut pairs = Sheet::default();
            for part in even_parts(band.min(rows - index * band), TOGETHER) {
                let (start, end) = (index * band + part.start, index * band + part.end);
                let source = if format == Format::Bf16 {
                    pairs.resize(part.len(), cols);
                    let both = matrix.row_block(2 * start..matrix.rows().min(2 * end));
                    pair_rows(pairs.view_mut(), both);
                    pairs.view()
                } else {
                    matrix.row_block(start..end)
                };
                // SAFETY: each task has its own rows of every panel.
                deal(unsafe { shared.write(0..count, start * width..end * width) }, source);
            }
        });
        panels
    }

    pub fn of_transposed(matrix: Mat, format: Format) -> Self {
        Self { cols: matrix.rows(), ..Self::of_gates(matrix, 1, format) }
    }

    /// The transpose of a matrix whose rows are `gates` blocks, with the blocks interleaved: a
    /// vector of units of each gate in turn. Each gate is padded to [`gate_columns`].
    pub fn of_gates(matrix: Mat, gates: usize, format: Format) -> Self {
        let units = matrix.rows() / gates;
        let width = panel_width();
        let lanes = lanes();
        let mut panels = Self::stale(matrix.cols(), gates * gate_columns(units), format);
        let rows = panels.rows();
        let all = MatMut::new(&mut panels.values, panels.cols.div_ceil(width), rows * width);
        parallel::for_row_blocks(all, rows * width, |indices, mut block| {
            let mut pairs = Sheet::default();
            for (local, index) in indices.enumerate() {
                let vectors = MatMut::new(block.row(local), rows, width).split_cols(width / lanes);
                for (vector, mut target) in (index * width / lanes..).zip(vectors) {
                    let (unit, gate) = ((vector / gates * lanes).min(units), vector % gates);
                    let (first, count) = (gate * units + unit, lanes.min(units - unit));
                    if count < lanes {
                        target.fill(0.0);
                    }
                    let mut source = matrix.row_block(first..first + count);
                    if format == Format::Bf16 {
                        pairs.resize(count, rows);
                        pair_columns(pairs.view_mut(), source, false);
                        source = pairs.view();
                    }
                    transpose(target.block(0..rows, 0..count), source);
                }
            }
        });
        panels
    }

    fn stale(depth: usize, cols: usize, format: Format) -> Self {
        let len = depth.div_ceil(format.per_float()) * cols.next_multiple_of(panel_width());
        Self { values: Buffer::stale(len), depth, cols, format }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }

    /// The rows of floats in each panel.
    pub(super) fn rows(&self) -> usize {
        self.depth.div_ceil(self.format.per_float())
    }

    /// What a product reads, which leaves out the padding.
    pub(super) fn bytes(&self) -> usize {
        self.rows() * gate_columns(self.cols) * size_of::<f32>()
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.values
    }
}

/// Deals the rows of `source` out to the panels, whose parts for them are the rows of `target`.
fn deal(mut target: MatMut, source: Mat) {
    with_registers!(|registers| registers.enable(
        #[inline(always)]
        || for panel in 0..target.rows() {
            let width = registers.panel_width();
            for (row, to) in target.row(panel).chunks_exact_mut(width).enumerate() {
                let rest = &source.row(row)[panel * width..];
                if rest.len() >= width {
                    to.copy_from_slice(&rest[..width]);
                } else {
                    to.fill(0.0);
                    to[..rest.len()].copy_from_slice(rest);
                }
            }
        }
    ));
}
