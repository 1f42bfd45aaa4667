//! Sums of many elements.

use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Element, Gpu, Matrix};

/// The most elements that one warp sums. Longer sums take several passes.
const CHUNK: usize = 1024;
/// The arrays whose squares one launch sums. `sums.cu` has the same number.
const LISTS: usize = 32;
/// An array's squares are summed in at most this many parts, each a multiple of `SHORTEST_PART` long.
const PARTS: usize = 512;
const SHORTEST_PART: usize = 4096;

/// The one column of `out` gets the sum of each row of `x`, times `factor`.
pub fn sum_each_row(out: &Matrix, x: &Matrix, factor: f64) -> Result<()> {
    let pass = |out: &Matrix, factor: f64| {
        out.gpu().launch("sum_chunks_in_f64", Work::Warps(out.len()), &[out, x, &CHUNK, &factor])
    };
    if x.cols <= CHUNK {
        return pass(out, factor);
    }
    let partial = Matrix::unfilled(out.gpu(), x.rows, x.cols.div_ceil(CHUNK), Element::F32)?;
    pass(&partial, factor)?;
    sum_each_row(out, &partial, 1.0)
}

struct Lists<'a>(&'a [Array]);

impl Argument for Lists<'_> {
    fn pack(&self, out: &mut Packed) {
        out.array(self.0, LISTS);
    }
}

/// The sum of the squares in all of `arrays`, whatever their order. There must be one. It waits for
/// the GPU.
pub fn sum_of_squares(gpu: &'static Gpu, arrays: &[Array]) -> Result<f64> {
    let parts = Matrix::unfilled(gpu, arrays.len(), PARTS, Element::F64)?;
    for (index, some) in arrays.chunks(LISTS).enumerate() {
        let out = parts.row_block(index * LISTS..index * LISTS + some.len());
        gpu.launch_rows(
            "sum_squares_in_f64",
            some.len(),
            Work::Blocks(PARTS),
            &[&out, &Lists(some), &SHORTEST_PART],
        )?;
    }
    let scratch = || Array::unfilled(gpu, arrays.len(), Element::F64);
    let (sorted, sums, mut total) = (scratch()?, scratch()?, [0.0]);
    gpu.launch("sum_by_size_in_f64", Work::Blocks(1), &[&sorted, &sums, &parts])?;
    sorted.slice(0..1).download(&mut total, f64::from_ne_bytes)?;
    Ok(total[0])
}
