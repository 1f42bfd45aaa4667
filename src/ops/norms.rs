//! The lengths of rows, and rows scaled by them.

use super::broadcast::sum_to;
use super::views::location_of;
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

/// Each line of `x` along the last axis, moved to mean 0 and scaled to variance 1, times `weight`, plus
/// `bias`.
pub fn layer_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    let mut y = Tensor::unfilled(location_of([weight, x]), x.shape())?;
    match y.location() {
        HOST => {
            let (out, x) = (y.features_mut()?, x.features()?);
            cpu::layer_norm(Threads::all(), out, x, weight.values()?, bias.values()?, epsilon);
        }
        Some(gpu) => {
            let (out, x) = (y.features_on(gpu)?, x.features_on(gpu)?);
            cuda::layer_norm(&out, &x, &weight.array_on(gpu)?, &bias.array_on(gpu)?, epsilon)?;
        }
    }
    Ok(y)
}

/// The gradients of [`layer_norm`]'s input, weight and bias.
pub fn layer_norm_backward(
    d: Tensor,
    x: &Tensor,
    weight: &Tensor,
    epsilon: f32,
) -> Result<[Tensor; 3]> {
    let new = || Tensor::unfilled(location_of([weight, x]), x.shape());
    let (mut d_x, mut weight_terms) = (new()?, new()?);
    match d_x.location() {
        HOST => {
            let out = [d_x.features_mut()?, weight_terms.features_mut()?];
            let (d, x) = (d.features()?, x.features()?);
            cpu::layer_norm_backward(Threads::all(), out, d, x, weight.values()?, epsilon);
        }
        Some(gpu) => {
            let out = [&d_x.features_on(gpu)?, &weight_terms.features_on(gpu)?];
            let (d, x) = (d.features_on(gpu)?, x.features_on(gpu)?);
            cuda::layer_norm_backward(out, &d, &x, &weight.array_on(gpu)?, epsilon)?;
        }
    }
    Ok([d_x, sum_to(weight_terms, weight.shape())?, sum_to(d, weight.shape())?])
}

/// The rows of a matrix, each made orthogonal to those before it and scaled to length 1. It serves
/// only initialisation, whose draws are made on the host, and so runs there.
pub fn orthonormal_rows(mut x: Tensor) -> Result<Tensor> {
    let cols = x.shape()[1];
    cpu::orthonormalize(x.values_mut()?, cols);
    Ok(x)
}
