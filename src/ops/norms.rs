//! The lengths of rows.

use crate::cpu::kernels::norms as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::norms as cuda;
use crate::device::HOST;
use crate::indices::Indices;
use crate::primitives::NormLimit;
use crate::{Result, Tensor};

/// For each of these rows of `table`, the factor that brings it within the limit.
pub fn shrink_factors(table: &Tensor, rows: &Indices, limit: NormLimit) -> Result<Tensor> {
    let mut factors = Tensor::unfilled(table.location(), &[rows.len()])?;
    match factors.location() {
        HOST => cpu::shrink_factors(
            Threads::all(),
            factors.values_mut()?,
            table.matrix(1)?,
            rows,
            limit,
        ),
        Some(gpu) => {
            cuda::shrink_factors(&factors.array_on(gpu)?, &table.matrix_on(gpu, 1)?, rows, limit)?
        }
    }
    Ok(factors)
}

/// The rows of a matrix, each made orthogonal to those before it and scaled to length 1. It serves
/// only initialisation, whose draws are made on the host, and so runs there.
pub fn orthonormal_rows(mut x: Tensor) -> Result<Tensor> {
    let cols = x.shape()[1];
    cpu::orthonormalize(x.values_mut()?, cols);
    Ok(x)
}
