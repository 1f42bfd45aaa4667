//! Sums and tests over all of a tensor's elements.

use super::broadcast::expand;
use super::copy::filled;
use super::elementwise::unary;
use crate::cpu::kernels::sums as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::sums as cuda;
use crate::device::HOST;
use crate::primitives::Unary;
use crate::{Result, Tensor};

/// A scalar: the sum of all elements times `factor`, taken in f64.
pub fn total(x: &Tensor, factor: f64) -> Result<Tensor> {
    let Some(gpu) = x.location() else {
        return Ok(Tensor::from((cpu::exact_sum(x.values()?) * factor) as f32));
    };
    let total = Tensor::unfilled(Some(gpu), &[])?;
    cuda::sum_each_row(&total.matrix_on(gpu, 0)?, &x.matrix_on(gpu, 0)?, factor)?;
    Ok(total)
}

/// The gradient of the input of [`total`], which had this shape.
pub fn spread_total(d_total: &Tensor, factor: f64, shape: &[usize]) -> Result<Tensor> {
    match (d_total.location(), d_total.known_item()) {
        (HOST, _) => filled(HOST, shape, (f64::from(d_total.item()?) * factor) as f32),
        (gpu, Some(d)) => filled(gpu, shape, d * factor as f32),
        (_, None) => expand(&unary(Unary::Scale(factor as f32), d_total)?, shape),
    }
}

/// The sum of the squares in all of `tensors`. Their order does not decide the rounding, and each GPU
/// sends back one number.
pub fn sum_of_squares(mut tensors: Vec<&Tensor>) -> Result<f64> {
    let mut sums = Vec::new();
    while let Some(location) = tensors.first().map(|first| first.location()) {
        let here = tensors.extract_if(.., |tensor| tensor.location() == location);
        match location {
            HOST => {
                for tensor in here {
                    sums.push(cpu::sum_of_squares(Threads::all(), tensor.values()?));
                }
            }
            Some(gpu) => {
                let arrays = here.map(|tensor| tensor.array_on(gpu)).collect::<Result<Vec<_>>>()?;
                sums.push(cuda::sum_of_squares(gpu, &arrays)?);
            }
        }
    }
    sums.sort_by(f64::total_cmp);
    Ok(sums.iter().sum())
}

pub fn all_finite(x: &Tensor) -> Result<bool> {
    match x.location() {
        HOST => Ok(cpu::all_finite(x.values()?)),
        // In f64, no square of a finite f32 overflows.
        Some(_) => Ok(sum_of_squares(vec![x])?.is_finite()),
    }
}
