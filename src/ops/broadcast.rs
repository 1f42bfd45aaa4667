//! Broadcasting, and the sums that undo it.

use crate::cpu::kernels::broadcast as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::broadcast as cuda;
use crate::device::HOST;
use crate::shape::with_axis;
use crate::{Result, Tensor};

/// `shape` with axes of size 1 before it, to make `axes` in all.
pub(super) fn padded(shape: &[usize], axes: usize) -> Vec<usize> {
    [&vec![1; axes - shape.len()], shape].concat()
}

/// The shape that both stretch to, if there is one.
pub fn broadcast_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let axes = a.len().max(b.len());
    let common = |sizes| match sizes {
        (1, size) | (size, 1) => Some(size),
        (size, other) => (size == other).then_some(size),
    };
    padded(a, axes).into_iter().zip(padded(b, axes)).map(common).collect()
}

/// Repeats `x` along the axes that it lacks or has at size 1.
pub fn expand(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut x = x.reshape(&padded(x.shape(), shape.len()))?;
    for axis in (0..shape.len()).rev() {
        if x.shape()[axis] != shape[axis] {
            let mut wider =
                Tensor::unfilled(x.location(), &with_axis(x.shape(), axis, shape[axis]))?;
            match x.location() {
                HOST => cpu::repeat(Threads::all(), wider.matrix_mut(axis)?, x.matrix(axis)?),
                Some(gpu) => cuda::repeat(&wider.matrix_on(gpu, axis)?, &x.matrix_on(gpu, axis)?)?,
            }
            x = wider;
        }
    }
    Ok(x)
}

/// Sums `x` along the axes that `shape` lacks or has at size 1.
pub fn sum_to(mut x: Tensor, shape: &[usize]) -> Result<Tensor> {
    for (axis, size) in padded(shape, x.shape().len()).into_iter().enumerate() {
        let terms = x.shape()[axis];
        if terms != size {
            let mut sums = Tensor::unfilled(x.location(), &with_axis(x.shape(), axis, 1))?;
            match x.location() {
                HOST => {
                    cpu::sum_blocks(Threads::all(), sums.matrix_mut(axis)?, x.matrix(axis)?, terms)
                }
                Some(gpu) => {
                    cuda::sum_blocks(&sums.matrix_on(gpu, axis)?, &x.array_on(gpu)?, terms)?
                }
            }
            x = sums;
        }
    }
    x.reshape(shape)
}
