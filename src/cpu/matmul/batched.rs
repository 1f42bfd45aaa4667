//! Products of many pairs of matrices, in f32.

use std::sync::OnceLock;

use super::grid::useful_threads;
use super::{Format, Panels, Start, outer_product, product};
use crate::Result;
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::primitives::Transposed;

/// Each row of `out`, `left` and `right` holds one whole matrix, and `out = left * right` for each
/// such triple. One result has `rows` rows and `cols` columns.
pub fn batched_product(
    threads: Threads,
    out: MatMut,
    left: Mat,
    right: Mat,
    transposed: Transposed,
    rows: usize,
    cols: usize,
) -> Result<()> {
    if rows == 0 || cols == 0 {
        return Ok(());
    }
    let (pairs, depth) = (out.rows(), left.cols() / rows);
    let work = (rows * cols).saturating_mul(depth);
    // Whole pairs go to the threads first, since they need nothing from each other.
    let outer = useful_threads(threads, work.saturating_mul(pairs)).at_most(pairs);
    let inner = threads.at_most(threads.count() / outer.count());
    let multiply = |pair: usize, out: &mut [f32]| {
        let (out, left, right) = (MatMut::new(out, rows, cols), left.row(pair), right.row(pair));
        let panels = match transposed {
            Transposed::Neither => Panels::of(inner, Mat::new(right, depth, cols), Format::F32),
            Transposed::Right => {
                Panels::of_transposed(inner, Mat::new(right, cols, depth), Format::F32)
            }
            Transposed::Left => {
                let (left, right) = (Mat::new(left, depth, rows), Mat::new(right, depth, cols));
                return outer_product(inner, out, Start::Zero, None, left, right, Format::F32);
            }
        }?;
        product(inner, out, Start::Zero, Mat::new(left, rows, depth), &panels);
        Ok(())
    };
    let failure = OnceLock::new();
    outer.for_costly_rows(out, work, |pair, out| {
        if let Err(error) = multiply(pair, out) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
