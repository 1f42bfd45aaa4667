//! Functions of each element.

use super::broadcast::{broadcast_shape, expand};
use crate::cpu::kernels::elementwise as cpu;
use crate::cpu::threads::Threads;
use crate::primitives::{Binary, Unary};
use crate::{Result, Tensor};

pub fn unary(op: Unary, x: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.shape())?;
    cpu::unary(Threads::all(), op, y.values_mut()?, x.values()?);
    Ok(y)
}

/// `op(a, b)`, where the two broadcast. It works in place if nothing else holds `a`.
pub fn binary(op: Binary, mut a: Tensor, b: &Tensor) -> Result<Tensor> {
    if a.shape() != b.shape() {
        let shape = broadcast_shape(a.shape(), b.shape()).expect("the caller has checked");
        a = expand(&a, &shape)?;
        return binary(op, a, &expand(b, &shape)?);
    }
    if a.is_unique() {
        cpu::binary(Threads::all(), op, a.values_mut()?, None, b.values()?);
        return Ok(a);
    }
    let mut y = Tensor::unfilled(a.shape())?;
    cpu::binary(Threads::all(), op, y.values_mut()?, Some(a.values()?), b.values()?);
    Ok(y)
}
