//! Filling, and moving elements about.

use std::ops::Range;

use crate::cpu::kernels::{copy as cpu, elementwise::combine_matrices};
use crate::cpu::threads::Threads;
use crate::error::check_size;
use crate::primitives::Binary;
use crate::shape::{concatenated_shape, fold, with_axis};
use crate::{Result, Tensor};

pub fn filled(shape: &[usize], value: f32) -> Result<Tensor> {
    Ok(Tensor::on_host(cpu::filled(Threads::all(), check_size("a result", shape)?, value), shape))
}

/// The columns that `range` of `axis` takes, in a matrix whose columns are the axes from `axis` on.
fn columns(shape: &[usize], axis: usize, range: &Range<usize>) -> Range<usize> {
    let (_, inner) = fold(shape, axis + 1);
    range.start * inner..range.end * inner
}

pub fn slice(x: &Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
    let source = x.matrix(axis)?.col_block(columns(x.shape(), axis, &range));
    let mut y = Tensor::unfilled(&with_axis(x.shape(), axis, range.len()))?;
    cpu::concatenate_columns(Threads::all(), y.matrix_mut(axis)?, &[source]);
    Ok(y)
}

/// Adds `term` to a [`slice`] of `sum`.
pub fn add_to_slice(
    sum: &mut Tensor,
    axis: usize,
    range: Range<usize>,
    term: &Tensor,
) -> Result<()> {
    let (cols, term) = (columns(sum.shape(), axis, &range), term.matrix(axis)?);
    combine_matrices(Binary::Add, &mut sum.matrix_mut(axis)?.block(0..term.rows(), cols), term);
    Ok(())
}

/// # Errors
/// If there are no parts, or they differ on another axis.
pub fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let mut y =
        Tensor::unfilled(&concatenated_shape(parts.iter().map(|part| part.shape()), axis)?)?;
    let sources = parts.iter().map(|part| part.matrix(axis)).collect::<Result<Vec<_>>>()?;
    cpu::concatenate_columns(Threads::all(), y.matrix_mut(axis)?, &sources);
    Ok(y)
}

pub fn swap_axes(x: &Tensor, a: usize, b: usize) -> Result<Tensor> {
    if a == b {
        return Ok(x.clone());
    }
    let mut view = x.view()?;
    view.swap_axes(a, b);
    Ok(Tensor::copy_of(&view))
}
