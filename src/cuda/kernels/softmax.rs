//! Softmax over each row.

use crate::Result;
use crate::cuda::Matrix;
use crate::cuda::launch::Work;

/// The probabilities that each row of scores gives.
pub fn softmax(out: &Matrix, scores: &Matrix) -> Result<()> {
    launch(out, scores, false)
}

/// The logarithms of those probabilities.
pub fn log_softmax(out: &Matrix, scores: &Matrix) -> Result<()> {
    launch(out, scores, true)
}

fn launch(out: &Matrix, scores: &Matrix, gives_logarithms: bool) -> Result<()> {
    let rows = if out.cols == 0 { 0 } else { out.rows };
    out.gpu().launch("softmax", Work::Blocks(rows), &[out, scores, &u32::from(gives_logarithms)])
}
