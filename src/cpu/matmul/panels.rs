//! The right-hand side of a product, laid out in the order that the register tile reads it.

use super::Format;
use super::transpose::transpose;
use crate::Result;
use crate::cpu::memory::{Buffer, Mat, MatBuf, MatMut};
use crate::cpu::setup::setup;
use crate::cpu::simd::Registers;
use crate::cpu::threads::{CHUNK, Threads};
use crate::parts::even_parts;

/// A `depth` by `cols` matrix cut into panels one tile wide. Each panel is contiguous and
/// row-major, and the last is padded with zeros. In bf16 a row of a panel holds two of the matrix.
pub struct Panels {
    values: Buffer,
    depth: usize,
    cols: usize,
    format: Format,
}

/// The columns that `units` of one gate take in [`Panels::of_gates`]: whole vectors.
pub fn gate_columns(units: usize) -> usize {
    units.next_multiple_of(setup().lanes)
}

/// The fewest units whose interleaved `gates` fill whole panels.
pub fn gate_grain(gates: usize) -> usize {
    let (lanes, width) = (setup().lanes, setup().panel_width);
    let fills = |units: &usize| (units * gates).is_multiple_of(width);
    (lanes..).step_by(lanes).find(fills).expect("a panel's worth of units does")
}

impl Panels {
    pub fn of(threads: Threads, matrix: Mat, format: Format) -> Result<Self> {
        /// Rows that are read side by side: few enough for the hardware to prefetch each.
        const TOGETHER: usize = 8;

        let mut panels = Self::unfilled(matrix.rows(), matrix.cols(), format)?;
        let (rows, width, per_float) = (panels.rows(), setup().panel_width, format.per_float());
        let count = matrix.cols().div_ceil(width);
        let all = MatMut::new(&mut panels.values, count, rows * width).into_shared();
        let task_rows = CHUNK.div_ceil(matrix.cols().max(1)).next_multiple_of(TOGETHER);
        threads.for_each(rows.div_ceil(task_rows), &|task| {
            let (first, mut space) = (task * task_rows, MatBuf::default());
            for part in even_parts(task_rows.min(rows - first), TOGETHER) {
                let (start, end) = (first + part.start, first + part.end);
                let source =
                    matrix.row_block(start * per_float..matrix.rows().min(end * per_float));
                // SAFETY: each task has its own rows of every panel.
                #[expect(unsafe_code)]
                let target = unsafe { all.write(0..count, start * width..end * width) };
                copy_into_panels(target, format.convert_rows(source, &mut space));
            }
        });
        Ok(panels)
    }

    pub fn of_transposed(threads: Threads, matrix: Mat, format: Format) -> Result<Self> {
        Ok(Self { cols: matrix.rows(), ..Self::of_gates(threads, matrix, 1, format)? })
    }

    /// The transpose of a matrix whose rows are `gates` blocks, with the blocks interleaved: a vector
    /// of units of the first gate, the same units of the second, and so on. Each gate is padded to
    /// [`gate_columns`].
    pub fn of_gates(threads: Threads, matrix: Mat, gates: usize, format: Format) -> Result<Self> {
        let units = matrix.rows() / gates;
        let (lanes, width) = (setup().lanes, setup().panel_width);
        let mut panels = Self::unfilled(matrix.cols(), gates * gate_columns(units), format)?;
        let rows = panels.rows();
        let all = MatMut::new(&mut panels.values, panels.cols.div_ceil(width), rows * width);
        threads.for_row_blocks(all, rows * width, &|indices, mut block| {
            let mut space = MatBuf::default();
            for (local, index) in indices.enumerate() {
                let vectors = MatMut::new(block.row(local), rows, width).split_cols(width / lanes);
                for (vector, mut target) in (index * width / lanes..).zip(vectors) {
                    let (unit, gate) = ((vector / gates * lanes).min(units), vector % gates);
                    let (first, count) = (gate * units + unit, lanes.min(units - unit));
                    if count < lanes {
                        target.fill(0.0);
                    }
                    let source = matrix.row_block(first..first + count);
                    let source = format.convert_columns(source, &mut space);
                    transpose(target.block(0..rows, 0..count), source);
                }
            }
        });
        Ok(panels)
    }

    fn unfilled(depth: usize, cols: usize, format: Format) -> Result<Self> {
        let shape =
            [depth.div_ceil(format.per_float()), cols.next_multiple_of(setup().panel_width)];
        Ok(Self { values: Buffer::unfilled(&shape)?, depth, cols, format })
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
    pub fn bytes(&self) -> usize {
        self.rows() * gate_columns(self.cols) * size_of::<f32>()
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.values
    }
}

/// Copies some rows of a matrix into its panels. Row `n` of `target` is their place in panel `n`.
fn copy_into_panels(mut target: MatMut, source: Mat) {
    with_registers!(setup().isa, |registers| registers.enable(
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
