//! The highest scores.

use ndarray::{ArrayD, ArrayViewD, Axis};

use crate::cpu::memory::Mat;
use crate::primitives::{Ranked, TopK};

/// The best of `scores[row][col] + row_terms[row]`, best first, or `None` if one is NaN. Of equals
/// the first wins, and -inf never does.
pub fn top_k(scores: Mat, row_terms: &[f32], request: &TopK) -> Option<Vec<Ranked>> {
    let mut best: Vec<Ranked> = Vec::new();
    let mut to_beat = f32::NEG_INFINITY;
    for row in request.rows.clone() {
        let term = row_terms[row];
        for (col, own) in request.cols.clone().zip(&scores.row(row)[request.cols.clone()]) {
            let score = term + own;
            if score <= to_beat {
                continue;
            }
            if score.is_nan() {
                return None;
            }
            let rank = best.partition_point(|other| other.score >= score);
            best.insert(rank, Ranked { row, col, score });
            best.truncate(request.k);
            if let Some(last) = best.last().filter(|_| best.len() == request.k) {
                to_beat = last.score;
            }
        }
    }
    Some(best)
}

/// Where along `axis` the first NaN lies, or else the first of the largest values.
pub fn argmax(x: ArrayViewD<f32>, axis: usize) -> ArrayD<usize> {
    x.map_axis(Axis(axis), |line| {
        let mut best = 0;
        for (at, &x) in line.iter().enumerate() {
            if x > line[best] || x.is_nan() && !line[best].is_nan() {
                best = at;
            }
        }
        best
    })
}
