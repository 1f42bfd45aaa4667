//! The right-hand side of a product, laid out in the order that the register tile reads it.

use std::ops::Range;

use super::Format;
use super::transpose::transpose;
use crate::Result;
use crate::cpu::memory::{Buffer, Mat, MatBuf, MatMut};
use crate::cpu::setup::setup;
use crate::cpu::simd::Registers;
use crate::cpu::threads::{CHUNK, Threads};
use crate::parts::even_parts;

/// A `depth` by `cols` matrix cut into panels one tile wide. Each panel is contiguous and
/// row-major, and the last is padded with zeros. In bf16 a row of a panel holds two of the matrix,
/// and in int8 four, after some rows of scales and corrections.
pub struct Panels {
    values: Buffer,
    rows: usize,
    depth: usize,
    cols: usize,
    format: Format,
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
        Self::of_gates(threads, matrix, 1, format)
    }

    /// The transpose of a matrix whose rows are `gates` blocks, with the blocks interleaved: a vector
    /// of units of the first gate, the same units of the second, and so on. The last units may not
    /// fill a vector, and then each gate's follow the previous gate's without a gap.
    pub fn of_gates(threads: Threads, matrix: Mat, gates: usize, format: Format) -> Result<Self> {
        let mut panels = Self::unfilled(matrix.cols(), matrix.rows(), format)?;
        let (rows, cols, width) = (panels.rows(), panels.cols, setup().panel_width);
        let all = MatMut::new(&mut panels.values, cols.div_ceil(width), rows * width);
        threads.for_row_blocks(all, rows * width, &|indices, mut block| {
            let mut space = MatBuf::default();
            for (local, index) in indices.enumerate() {
                let mut panel = MatMut::new(block.row(local), rows, width);
                let (mut done, filled) = (0, width.min(cols - index * width));
                if filled < width {
                    panel.fill(0.0);
                }
                while done < filled {
                    let run = rows_from_column(index * width + done, gates, cols / gates);
                    let count = run.len().min(filled - done);
                    let source = matrix.row_block(run.start..run.start + count);
                    let target = panel.reborrow().block(0..rows, done..done + count);
                    transpose(target, format.convert_columns(source, &mut space));
                    done += count;
                }
            }
        });
        Ok(panels)
    }

    fn unfilled(depth: usize, cols: usize, format: Format) -> Result<Self> {
        let rows = format.floats_for(depth);
        let values = Buffer::unfilled(&[rows, cols.next_multiple_of(setup().panel_width)])?;
        Ok(Self { values, rows, depth, cols, format })
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// The rows of floats in each panel.
    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    /// What a product reads, which leaves out the padding.
    pub fn bytes(&self) -> usize {
        self.rows() * self.cols * size_of::<f32>()
    }

    /// Each panel after the one before. At a depth of 1 in f32, that is just the columns in order.
    pub fn values(&self) -> &[f32] {
        &self.values
    }
}

/// The rows of a matrix that [`Panels::of_gates`] puts side by side from column `col`.
fn rows_from_column(col: usize, gates: usize, units: usize) -> Range<usize> {
    let lanes = setup().lanes;
    let first_unit = col / (gates * lanes) * lanes;
    let (count, place) = (lanes.min(units - first_unit), col - first_unit * gates);
    let first_row = place / count * units + first_unit;
    first_row + place % count..first_row + count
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
