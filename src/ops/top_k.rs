//! The highest scores. The answers are indices, and come back to the host.

use ndarray::ArrayD;

use crate::cpu::kernels::top_k as cpu;
use crate::cpu::threads::{CHUNK, Threads};
use crate::cuda::kernels::top_k as cuda;
use crate::error::ensure;
use crate::primitives::{Ranked, TopK};
use crate::shape::{check_axis, fold, without_axis};
use crate::{Result, Tensor};

/// For each request, the best of `scores[row][col] + row_terms[row]`, best first. Of equals the first
/// wins, and -inf never does. It is `None` if one of them is NaN. Each request must have some rows,
/// and no two may share one.
pub fn top_k(
    scores: &Tensor,
    row_terms: &[f32],
    requests: &[TopK],
) -> Result<Option<Vec<Vec<Ranked>>>> {
    if let Some(gpu) = scores.location() {
        return cuda::top_k(&scores.matrix_on(gpu, 1)?, row_terms, requests);
    }
    let scores = scores.matrix(1)?;
    let threads = Threads::all().at_most(scores.rows() * scores.cols() / CHUNK);
    Ok(threads
        .map(requests, |request| cpu::top_k(scores, row_terms, request))
        .into_iter()
        .collect())
}

impl Tensor {
    /// Where along `axis` the largest value lies, without that axis. The first NaN or the first of
    /// equals wins.
    ///
    /// # Errors
    /// If there is no such axis, or it is empty.
    pub fn argmax(&self, axis: usize) -> Result<ArrayD<usize>> {
        check_axis("argmax", self.shape(), axis)?;
        ensure(self.shape()[axis] > 0, "argmax", "an axis with elements", "an empty one")?;
        let Some(gpu) = self.location() else { return Ok(cpu::argmax(self.view()?, axis)) };
        let (len, (_, inner)) = (self.shape()[axis], fold(self.shape(), axis + 1));
        let places = cuda::argmax(&self.array_on(gpu)?, len, inner)?;
        let shape = without_axis(self.shape(), axis);
        Ok(ArrayD::from_shape_vec(shape, places).expect("one place for each line"))
    }
}
