//! Broadcasting, and the sums that undo it.

use crate::error::check_size;
use crate::kernels::elementwise::add_rows;
use crate::kernels::{Mat, parallel};
use crate::packed::{Batch, Form, check_same_rows};
use crate::shape::{fold, with_axis};
use crate::{Error, Result, Tensor};

fn padded(shape: &[usize], axes: usize) -> Vec<usize> {
    [&vec![1; axes - shape.len()], shape].concat()
}

/// The shape that both operands stretch to. A ragged one must keep its tokens on axis 0.
pub fn common_shape(
    operation: &str,
    a: (&impl Batch, &[usize]),
    b: (&impl Batch, &[usize]),
) -> Result<Vec<usize>> {
    let sides = [(a.0.form().sequences(), a.1), (b.0.form().sequences(), b.1)];
    check_same_rows(operation, sides[0].0, sides[1].0)?;
    let mismatch =
        |expected: &str| Error::invalid(operation, expected, format!("{:?} and {:?}", a.1, b.1));
    let axes = a.1.len().max(b.1.len());
    let sizes = padded(a.1, axes).into_iter().zip(padded(b.1, axes)).map(|sizes| match sizes {
        (1, size) | (size, 1) => Ok(size),
        (size, other) if size == other => Ok(size),
        _ => Err(mismatch("shapes that broadcast")),
    });
    let shape = sizes.collect::<Result<Vec<_>>>()?;
    if sides
        .iter()
        .any(|(ragged, own)| ragged.is_some() && (own.len() != axes || own[0] != shape[0]))
    {
        return Err(mismatch("shapes that leave the ragged side's tokens on axis 0"));
    }
    check_size(operation, &shape).map(|_| shape)
}

/// Repeats `x` along its axes of size 1.
pub fn expand(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut x = x.reshape(&padded(x.shape(), shape.len()))?;
    for axis in (0..shape.len()).rev() {
        if x.shape()[axis] == shape[axis] {
            continue;
        }
        let source = x.matrix(axis)?;
        x = Tensor::build_matrix(&with_axis(x.shape(), axis, shape[axis]), axis, |out| {
            parallel::for_rows(out, |row, out| match source.row(row) {
                &[only] => out.fill(only),
                block => {
                    out.chunks_mut(block.len().max(1)).for_each(|copy| copy.copy_from_slice(block))
                }
            })
        })?;
    }
    Ok(x)
}

/// Sums `x` along the axes that `shape` lacks or has at size 1.
pub fn sum_to(mut x: Tensor, shape: &[usize]) -> Result<Tensor> {
    for (axis, size) in padded(shape, x.shape().len()).into_iter().enumerate() {
        let (terms, inner) = (x.shape()[axis], fold(x.shape(), axis + 1).1);
        if terms == size {
            continue;
        }
        let source = x.matrix(axis)?;
        x = Tensor::build_matrix(&with_axis(x.shape(), axis, 1), axis, |out| {
            parallel::for_rows(out, |row, out| match out {
                [only] => {
                    *only = source.row(row).iter().fold(0.0, |sum, &x| sum + f64::from(x)) as f32
                }
                _ => {
                    out.fill(0.0);
                    add_rows(out, Mat::new(source.row(row), terms, inner));
                }
            })
        })?;
    }
    x.reshape(shape)
}
