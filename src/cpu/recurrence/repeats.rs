//! Sequences that start from the same state, as the hypotheses of a beam do that have one parent.
//! Their first product needs computing only once.

use crate::Result;
use crate::cpu::kernels::rows::gather;
use crate::cpu::matmul::{Panels, Start, product};
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::threads::Threads;

/// How many rows before it each row is compared with.
const NEAR: usize = 8;
/// Narrower rows cost little more to multiply than their results do to copy.
const LEAST_WIDTH: usize = 128;
/// More than one row in so many must be a repeat.
const ONE_IN: usize = 8;

/// Which rows of a matrix are copies of others.
pub struct Repeats {
    /// The rows that repeat no earlier one.
    distinct: Vec<usize>,
    /// For each row, the place in `distinct` of the one with its bits.
    places: Vec<usize>,
}

impl Repeats {
    /// `None` unless enough rows are repeats to repay the copying. Then nothing is allocated.
    pub fn find(matrix: Mat) -> Option<Self> {
        let rows = 0..matrix.rows();
        let bits = |row: usize| bytemuck::cast_slice::<f32, u32>(matrix.row(row));
        // Nearly all rows that differ do so at once.
        let are_same = |a: usize, b: usize| bits(a)[0] == bits(b)[0] && bits(a) == bits(b);
        let original =
            |row: usize| (row.saturating_sub(NEAR)..row).find(|&other| are_same(row, other));
        if matrix.cols() < LEAST_WIDTH
            || ONE_IN * rows.clone().filter_map(original).count() <= rows.len()
        {
            return None;
        }
        let (mut distinct, mut places) = (Vec::new(), Vec::new());
        for row in rows {
            match original(row) {
                Some(other) => places.push(places[other]),
                None => {
                    places.push(distinct.len());
                    distinct.push(row);
                }
            }
        }
        Some(Self { distinct, places })
    }

    /// As [`product`], with the same bits. `left` is the matrix in which these repeats were found.
    pub fn product(
        &self,
        threads: Threads,
        out: MatMut,
        start: Start,
        left: Mat,
        right: &Panels,
    ) -> Result<()> {
        let mut distinct = MatBuf::unfilled(self.distinct.len(), left.cols())?;
        gather(threads, distinct.view_mut(), left, &self.distinct, 0.0);
        let mut results = MatBuf::unfilled(self.distinct.len(), right.cols())?;
        product(threads, results.view_mut(), start, distinct.view(), right);
        gather(threads, out, results.view(), &self.places, 0.0);
        Ok(())
    }
}
