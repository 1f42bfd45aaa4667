//! The highest scores, and draws by score. The answers are indices, and come back to the host.

use ndarray::ArrayD;

use super::copy::swap_axes;
use crate::cpu::kernels::top_k as cpu;
use crate::cpu::threads::{CHUNK, Threads};
use crate::cuda::kernels::top_k as cuda;
use crate::error::{ensure, room_for};
use crate::primitives::{Ranked, TopK};
use crate::shape::{check_axis, fold, with_axis, without_axis};
use crate::{Error, Result, Rng, Tensor};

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

/// Where along `axis` the `k` largest values lie, largest first. Of equals the first wins.
pub fn places_of_largest(x: &Tensor, axis: usize, k: usize) -> Result<ArrayD<usize>> {
    let (last, len) = (x.shape().len() - 1, x.shape()[axis]);
    ensure(k <= len, "topk: k", format_args!("at most the axis's length, {len}"), k)?;
    let lines = swap_axes(x, axis, last)?;
    let count = if k == 0 { 0 } else { lines.len() / len };
    let requests =
        Vec::from_iter((0..count).map(|row| TopK { rows: row..row + 1, cols: 0..len, k }));
    let scores = lines.reshape(&[fold(lines.shape(), last).0, len])?;
    let Some(ranked) = top_k(&scores, &vec![0.0; count], &requests)? else {
        return Err(Error::invalid("topk", "numbers", "NaN"));
    };
    let mut places = room_for(&[count, k])?;
    for best in ranked {
        let found = best.iter().map(|ranked| ranked.col);
        // If there are too few, all the others are -inf.
        let others = (0..len).filter(|&col| found.clone().all(|own| own != col));
        places.extend(found.clone().chain(others).take(k));
    }
    let mut places = ArrayD::from_shape_vec(with_axis(lines.shape(), last, k), places)
        .expect("there are k places for each line");
    places.swap_axes(axis, last);
    Ok(places.as_standard_layout().into_owned())
}

impl Tensor {
    /// For each line of logits along the last axis, a class that is drawn with the probabilities of
    /// their softmax, as `Categorical(logits=..).sample()`. A logit of -inf is never drawn.
    ///
    /// # Errors
    /// If there is no axis, or a line holds NaN or +inf, or no logit above -inf.
    pub fn sample_categorical(&self, rng: &mut Rng) -> Result<ArrayD<usize>> {
        let Some((&classes, shape)) = self.shape().split_last().filter(|(last, _)| **last > 0)
        else {
            return Err(Error::shape("sample_categorical", "[.., classes]", self.shape()));
        };
        let lines = self.values()?.chunks(classes);
        for (number, logits) in lines.clone().enumerate() {
            let is_usable = logits.iter().all(|&logit| logit < f32::INFINITY)
                && logits.iter().any(|&logit| logit > f32::NEG_INFINITY);
            let found = format_args!("NaN, +inf or only -inf in line {number}");
            ensure(is_usable, "sample_categorical", "logits", found)?;
        }
        let draws = lines.map(|logits| {
            let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            rng.weighted(logits.iter().map(|logit| f64::from((logit - max).exp())))
        });
        Ok(ArrayD::from_shape_vec(shape, draws.collect()).expect("one draw for each line"))
    }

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
