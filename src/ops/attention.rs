//! Dot products of chosen rows, and their gradient.

use crate::cpu::kernels::attention as cpu;
use crate::cpu::threads::Threads;
use crate::indices::{Indices, Segments};
use crate::{Result, Tensor};

/// Rows of a matrix, chosen by number and not copied.
#[derive(Clone, Copy)]
pub struct ChosenRows<'a> {
    pub matrix: &'a Tensor,
    pub rows: &'a Indices,
}

/// The dot product of each pair of rows.
pub fn row_dots(a: ChosenRows, b: ChosenRows) -> Result<Tensor> {
    let mut dots = Tensor::unfilled(&[a.rows.len()])?;
    let (left, right) = (a.matrix.matrix(1)?, b.matrix.matrix(1)?);
    cpu::row_dots(Threads::all(), dots.values_mut()?, left, a.rows, right, b.rows);
    Ok(dots)
}

/// For each member `n` of segment `r` of `users`, adds `weights[n]` times the `n`th of `vectors` to
/// row `r` of `sum`.
pub fn add_weighted_rows(
    sum: &mut Tensor,
    users: Segments,
    weights: &Tensor,
    vectors: ChosenRows,
) -> Result<()> {
    let (weights, source) = (weights.values()?, vectors.matrix.matrix(1)?);
    cpu::add_weighted(Threads::all(), sum.matrix_mut(1)?, users, weights, source, vectors.rows);
    Ok(())
}
