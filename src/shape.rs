//! Arithmetic on shapes, and checks of them.

use crate::error::{check_shape, check_size, ensure};
use crate::{Error, Result};

/// The element counts of the axes before `axis`, and of the rest.
pub fn fold(shape: &[usize], axis: usize) -> (usize, usize) {
    (shape[..axis].iter().product(), shape[axis..].iter().product())
}

pub fn with_axis(shape: &[usize], axis: usize, len: usize) -> Vec<usize> {
    [&shape[..axis], &[len], &shape[axis + 1..]].concat()
}

pub fn without_axis(shape: &[usize], axis: usize) -> Vec<usize> {
    [&shape[..axis], &shape[axis + 1..]].concat()
}

pub fn check_axis(operation: &str, shape: &[usize], axis: usize) -> Result<()> {
    ensure(
        axis < shape.len(),
        operation,
        format_args!("an axis of shape {shape:?}"),
        format_args!("axis {axis}"),
    )
}

/// Checks that the last axis has `size` elements, and returns its number.
pub fn check_features(argument: &str, shape: &[usize], size: usize) -> Result<usize> {
    match shape.last() {
        Some(&last) if last == size => Ok(shape.len() - 1),
        _ => Err(Error::shape(argument, format!("[.., {size}]"), shape)),
    }
}

pub fn concatenated_shape<'a>(
    mut shapes: impl Iterator<Item = &'a [usize]>,
    axis: usize,
) -> Result<Vec<usize>> {
    let first = shapes.next().ok_or_else(|| Error::invalid("concatenate", "a part", "none"))?;
    check_axis("concatenate", first, axis)?;
    let mut len = first[axis];
    for shape in shapes {
        let own = shape.get(axis).copied().unwrap_or(0);
        check_shape("concatenate", shape, &with_axis(first, axis, own))?;
        len = len.saturating_add(own);
    }
    let shape = with_axis(first, axis, len);
    check_size("concatenate", &shape).map(|_| shape)
}
