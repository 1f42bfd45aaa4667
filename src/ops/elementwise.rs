//! Functions of each element.

use super::broadcast::{broadcast_shape, expand, padded};
use super::views::location_of;
use crate::cpu::kernels::elementwise as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::Gpu;
use crate::cuda::kernels::elementwise::{self as cuda, Operand};
use crate::device::HOST;
use crate::primitives::{Binary, Unary};
use crate::{Result, Tensor};

pub fn unary(op: Unary, x: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.location(), x.shape())?;
    match y.location() {
        HOST => cpu::unary(Threads::all(), op, y.values_mut()?, x.values()?),
        Some(gpu) => cuda::unary(op, &y.array_on(gpu)?, &x.array_on(gpu)?)?,
    }
    Ok(y)
}

/// `op(a, b)`, where the two broadcast. On the host it works in place if nothing else holds `a`.
pub fn binary(op: Binary, mut a: Tensor, b: &Tensor) -> Result<Tensor> {
    let common_shape = || broadcast_shape(a.shape(), b.shape()).expect("the caller has checked");
    if let Some(gpu) = location_of([&a, b]) {
        let y = Tensor::unfilled(Some(gpu), &common_shape())?;
        let (a, b) = (operand(gpu, &a, y.shape())?, operand(gpu, b, y.shape())?);
        cuda::binary(op, &y.array_on(gpu)?, &a, &b)?;
        return Ok(y);
    }
    if a.shape() != b.shape() {
        let shape = common_shape();
        a = expand(&a, &shape)?;
        return binary(op, a, &expand(b, &shape)?);
    }
    if a.is_unique() {
        cpu::binary(Threads::all(), op, a.values_mut()?, None, b.values()?);
        return Ok(a);
    }
    let mut y = Tensor::unfilled(HOST, a.shape())?;
    cpu::binary(Threads::all(), op, y.values_mut()?, Some(a.values()?), b.values()?);
    Ok(y)
}

/// `x` as a kernel broadcasts it to `shape`. It is expanded first only if an axis that it stretches lies
/// between two that it has.
fn operand(gpu: &'static Gpu, x: &Tensor, shape: &[usize]) -> Result<Operand> {
    if let Some(constant) = x.known_item() {
        return Ok(Operand::Constant(constant));
    }
    let own = padded(x.shape(), shape.len());
    let first = own.iter().position(|&size| size != 1).unwrap_or(own.len());
    let end = own.iter().rposition(|&size| size != 1).map_or(own.len(), |last| last + 1);
    if own[first..end] == shape[first..end] {
        let repeats = shape[end..].iter().product::<usize>() as u32;
        return Ok(Operand::Values { values: x.array_on(gpu)?, repeats });
    }
    let values = expand(&x.moved_to(Some(gpu))?, shape)?.array_on(gpu)?;
    Ok(Operand::Values { values, repeats: 1 })
}
