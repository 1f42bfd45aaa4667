//! The shapes that operands may be broadcast to.

use crate::error::check_size;
use crate::packed::{Sequences, check_same_rows, warn_of_plain_rows};
use crate::{Error, Result, ops};

/// The shape that both operands stretch to. A ragged one must keep its tokens on axis 0.
pub fn common_shape(
    operation: &str,
    a_ragged: Option<&dyn Sequences>,
    a_shape: &[usize],
    b_ragged: Option<&dyn Sequences>,
    b_shape: &[usize],
) -> Result<Vec<usize>> {
    check_same_rows(operation, a_ragged, b_ragged)?;
    let mismatch = |expected: &str| {
        Error::invalid(operation, expected, format!("{a_shape:?} and {b_shape:?}"))
    };
    let shape =
        ops::broadcast_shape(a_shape, b_shape).ok_or_else(|| mismatch("shapes that broadcast"))?;
    for (ragged, own) in [(a_ragged, a_shape), (b_ragged, b_shape)] {
        if ragged.is_some() && (own.len() != shape.len() || own[0] != shape[0]) {
            return Err(mismatch("shapes that leave the ragged side's tokens on axis 0"));
        }
    }
    check_size(operation, &shape)?;
    if let Some(ragged) = a_ragged.xor(b_ragged) {
        let plain_shape = if a_ragged.is_some() { b_shape } else { a_shape };
        if plain_shape.len() == shape.len() && plain_shape[0] > 1 {
            warn_of_plain_rows(operation, ragged);
        }
    }
    Ok(shape)
}
