//! The highest scores.

use ndarray::{ArrayD, ArrayViewD, Axis};

use crate::cpu::memory::Mat;
use crate::primitives::{Ranked, TopK};

/// Scores that are passed over at once, if none of them is good enough.
const TOGETHER: usize = 64;

/// The best of `scores[row][col] + row_terms[row]`, best first, or `None` if one is NaN. Of equals
/// the first wins, and -inf never does.
pub fn top_k(scores: Mat, row_terms: &[f32], request: &TopK) -> Option<Vec<Ranked>> {
    let mut best: Vec<Ranked> = Vec::new();
    let mut to_beat = f32::NEG_INFINITY;
    for row in request.rows.clone() {
        let term = row_terms[row];
        let stretches = scores.row(row)[request.cols.clone()].chunks(TOGETHER);
        for (first, stretch) in request.cols.clone().step_by(TOGETHER).zip(stretches) {
            // Without an early exit the compiler compares whole vectors.
            if stretch.iter().fold(true, |all, own| all & (term + own <= to_beat)) {
                continue;
            }
            for (col, score) in (first..).zip(stretch.iter().map(|own| term + own)) {
                if score.is_nan() {
                    return None;
                }
                if score > to_beat {
                    to_beat = rank(&mut best, Ranked { row, col, score }, request.k);
                }
            }
        }
    }
    Some(best)
}

/// Puts `new` among the `k` that are `best`, and returns the score that the next one must beat.
fn rank(best: &mut Vec<Ranked>, new: Ranked, k: usize) -> f32 {
    best.insert(best.partition_point(|other| other.score >= new.score), new);
    best.truncate(k);
    best.last().filter(|_| best.len() == k).map_or(f32::NEG_INFINITY, |last| last.score)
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
