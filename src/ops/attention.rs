//! Dot products of chosen rows, and their gradient.

use super::views::location_of;
use crate::cpu::kernels::attention as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::attention as cuda;
use crate::device::HOST;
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
    let mut dots = Tensor::unfilled(location_of([a.matrix, b.matrix]), &[a.rows.len()])?;
    match dots.location() {
        HOST => {
            let (left, right) = (a.matrix.matrix(1)?, b.matrix.matrix(1)?);
            cpu::row_dots(Threads::all(), dots.values_mut()?, left, a.rows, right, b.rows);
        }
        Some(gpu) => {
            let (left, right) = (a.matrix.matrix_on(gpu, 1)?, b.matrix.matrix_on(gpu, 1)?);
            cuda::row_dots(&dots.array_on(gpu)?, &left, a.rows, &right, b.rows)?;
        }
    }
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
    if let Some(gpu) = location_of([&*sum, weights, vectors.matrix]) {
        let (weights, source) = (weights.array_on(gpu)?, vectors.matrix.matrix_on(gpu, 1)?);
        return cuda::add_weighted(
            &sum.matrix_mut_on(gpu, 1)?,
            users,
            &weights,
            &source,
            vectors.rows,
        );
    }
    let (weights, source) = (weights.values()?, vectors.matrix.matrix(1)?);
    cpu::add_weighted(Threads::all(), sum.matrix_mut(1)?, users, weights, source, vectors.rows);
    Ok(())
}
