//! Sums and tests over all of a tensor's elements.

use super::copy::filled;
use crate::cpu::kernels::sums as cpu;
use crate::cpu::threads::Threads;
use crate::{Result, Tensor};

/// A scalar: the sum of all elements times `factor`, taken in f64.
pub fn total(x: &Tensor, factor: f64) -> Result<Tensor> {
    Ok(Tensor::from((cpu::exact_sum(x.values()?) * factor) as f32))
}

/// The gradient of the input of [`total`], which had this shape.
pub fn spread_total(d_total: &Tensor, factor: f64, shape: &[usize]) -> Result<Tensor> {
    filled(shape, (f64::from(d_total.item()?) * factor) as f32)
}

pub fn sum_of_squares(x: &Tensor) -> Result<f64> {
    Ok(cpu::sum_of_squares(Threads::all(), x.values()?))
}

pub fn all_finite(x: &Tensor) -> Result<bool> {
    Ok(cpu::all_finite(x.values()?))
}
