//! Filling, and moving elements about.

use std::ops::Range;

use super::views::location_of;
use crate::cpu::kernels::{copy as cpu, elementwise::combine_matrices};
use crate::cpu::memory::LINE;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::copy::{self as cuda, Piece};
use crate::cuda::kernels::elementwise::multiply_add;
use crate::device::{HOST, Location};
use crate::error::check_size;
use crate::primitives::Binary;
use crate::shape::{concatenated_shape, fold, with_axis};
use crate::{Result, Tensor};

pub fn filled(location: Location, shape: &[usize], value: f32) -> Result<Tensor> {
    let Some(gpu) = location else {
        check_size("a result", shape)?;
        return Ok(Tensor::on_host(cpu::filled(Threads::all(), shape, value)?, shape));
    };
    let y = Tensor::unfilled(location, shape)?;
    cuda::fill(&y.matrix_on(gpu, 0)?, value)?;
    Ok(y)
}

/// Whether one is an exact copy of the other. A GPU's elements are downloaded.
pub fn same_bits(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(a.shape() == b.shape() && cpu::same_bits(Threads::all(), a.values()?, b.values()?))
}

/// The columns that `range` of `axis` takes, in a matrix whose columns are the axes from `axis` on.
fn columns(shape: &[usize], axis: usize, range: &Range<usize>) -> Range<usize> {
    let (_, inner) = fold(shape, axis + 1);
    range.start * inner..range.end * inner
}

pub fn slice(x: &Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
    Ok(slices(x, axis, &[range])?.swap_remove(0))
}

fn slice_on_cpu(x: &Tensor, axis: usize, range: &Range<usize>) -> Result<Tensor> {
    let source = x.matrix(axis)?.col_block(columns(x.shape(), axis, range));
    let mut y = Tensor::unfilled(HOST, &with_axis(x.shape(), axis, range.len()))?;
    cpu::concatenate_columns(Threads::all(), y.matrix_mut(axis)?, &[source]);
    Ok(y)
}

/// Several [`slice`]s of one tensor, which a GPU copies together.
pub fn slices(x: &Tensor, axis: usize, ranges: &[Range<usize>]) -> Result<Vec<Tensor>> {
    let Some(gpu) = x.location() else {
        return ranges.iter().map(|range| slice_on_cpu(x, axis, range)).collect();
    };
    let (whole, mut all, mut pieces) = (x.matrix_on(gpu, axis)?, Vec::new(), Vec::new());
    for range in ranges {
        let shape = with_axis(x.shape(), axis, range.len());
        let source = whole.col_block(columns(x.shape(), axis, range));
        // A slice that is one stretch of memory can share it, which saves a launch.
        if let Some(stretch) = source.as_aligned_array() {
            all.push(Tensor::on_gpu(stretch, &shape));
        } else {
            let y = Tensor::unfilled(Some(gpu), &shape)?;
            pieces.push(Piece::new(y.matrix_on(gpu, axis)?, source));
            all.push(y);
        }
    }
    cuda::copy(&pieces)?;
    Ok(all)
}

/// Adds `term` to a [`slice`] of `sum`.
pub fn add_to_slice(
    sum: &mut Tensor,
    axis: usize,
    range: Range<usize>,
    term: &Tensor,
) -> Result<()> {
    let cols = columns(sum.shape(), axis, &range);
    if let Some(gpu) = location_of([&*sum, term]) {
        let out = sum.matrix_mut_on(gpu, axis)?.col_block(cols);
        return multiply_add(&out, Some(&out), &term.matrix_on(gpu, axis)?, None);
    }
    let term = term.matrix(axis)?;
    combine_matrices(Binary::Add, &mut sum.matrix_mut(axis)?.block(0..term.rows(), cols), term);
    Ok(())
}

/// # Errors
/// If there are no parts, or they differ on another axis.
pub fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let shape = concatenated_shape(parts.iter().map(|part| part.shape()), axis)?;
    let mut y = Tensor::unfilled(location_of(parts.iter().copied()), &shape)?;
    match y.location() {
        HOST => {
            let sources = parts.iter().map(|part| part.matrix(axis)).collect::<Result<Vec<_>>>()?;
            cpu::concatenate_columns(Threads::all(), y.matrix_mut(axis)?, &sources);
        }
        Some(gpu) => {
            let (out, mut pieces, mut col) = (y.matrix_on(gpu, axis)?, Vec::new(), 0);
            for part in parts {
                let source = part.matrix_on(gpu, axis)?;
                let cols = col..col + source.cols;
                col = cols.end;
                pieces.push(Piece::new(out.col_block(cols), source));
            }
            cuda::copy(&pieces)?;
        }
    }
    Ok(y)
}

pub fn swap_axes(x: &Tensor, a: usize, b: usize) -> Result<Tensor> {
    if a == b {
        return Ok(x.clone());
    }
    if let Some(gpu) = x.location() {
        let mut shape = x.shape().to_vec();
        shape.swap(a, b);
        let y = Tensor::unfilled(Some(gpu), &shape)?;
        cuda::swap_axes(&y.array_on(gpu)?, &x.array_on(gpu)?, x.shape(), a.min(b), a.max(b))?;
        return Ok(y);
    }
    if a.min(b) + 1 == a.max(b) && fold(x.shape(), a.max(b) + 1).1 >= LINE {
        // Neighbouring axes change places by whole rows, which the threads can copy.
        let (first, mut shape) = (a.min(b), x.shape().to_vec());
        shape.swap(a, b);
        let mut y = Tensor::unfilled(HOST, &shape)?;
        let sizes = [x.shape()[first], x.shape()[first + 1]];
        cpu::swap_rows(Threads::all(), y.matrix_mut(first + 2)?, x.matrix(first + 2)?, sizes);
        return Ok(y);
    }
    let mut view = x.view()?;
    view.swap_axes(a, b);
    Tensor::copy_of(&view)
}
