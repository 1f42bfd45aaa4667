//! Broadcasting along one axis, and the sum that undoes it.

use super::copy::fill;
use super::sums::sum_each_row;
use crate::Result;
use crate::cuda::launch::Work;
use crate::cuda::{Array, Element, Matrix};

/// The most rows that one block sums. Longer sums take several passes.
const CHUNK: usize = 1024;
/// The columns that one block sums.
const TILE: usize = 32;

/// Fills each row of `out` with copies of that row of `source`.
pub fn repeat(out: &Matrix, source: &Matrix) -> Result<()> {
    out.gpu().launch("repeat", Work::Threads(out.len()), &[out, source])
}

/// `source` has `terms` rows for each row of `out`, which gets their sum.
pub fn sum_blocks(out: &Matrix, source: &Array, terms: usize) -> Result<()> {
    if terms == 0 {
        fill(out, 0.0)
    } else if out.cols == 1 {
        sum_each_row(out, &Matrix::new(source.clone(), out.rows, terms), 1.0)
    } else {
        sum_rows(out, &Matrix::new(source.clone(), out.rows * terms, out.cols), terms, false)
    }
}

/// Adds all the rows of `x` to the one row of `sums`.
pub fn add_rows(sums: &Matrix, x: &Matrix) -> Result<()> {
    if x.rows == 0 { Ok(()) } else { sum_rows(sums, x, x.rows, true) }
}

fn sum_rows(out: &Matrix, x: &Matrix, terms: usize, adds: bool) -> Result<()> {
    let pass = |out: &Matrix, adds: bool| {
        let work = Work::Blocks(out.rows * out.cols.div_ceil(TILE));
        out.gpu().launch("sum_chunks_of_rows", work, &[out, x, &terms, &CHUNK, &u32::from(adds)])
    };
    let chunks = terms.div_ceil(CHUNK);
    if chunks == 1 {
        return pass(out, adds);
    }
    let partial = Matrix::unfilled(out.gpu(), out.rows * chunks, out.cols, Element::F32)?;
    pass(&partial, false)?;
    sum_rows(out, &partial, chunks, adds)
}
