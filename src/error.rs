//! The crate's one error type, and the checks that most public functions share.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. A refused call leaves its arguments as they were.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An array has the wrong shape.
    #[error("{argument}: expected shape {expected}, found {found:?}")]
    #[non_exhaustive]
    Shape {
        /// The operation and argument at fault.
        argument: String,
        /// The shape that would do.
        expected: String,
        /// The shape that came.
        found: Vec<usize>,
    },
    /// An argument has a value that makes no sense.
    #[error("{argument}: expected {expected}, found {found}")]
    #[non_exhaustive]
    Invalid {
        /// The operation and argument at fault.
        argument: String,
        /// What would do.
        expected: String,
        /// What came.
        found: String,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: std::io::Error,
    },
    /// A file does not hold what it should.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A GPU is missing, lacks an option, is out of memory, or failed.
    #[error("device: {reason}")]
    #[non_exhaustive]
    Device {
        /// What happened, and what can be done.
        reason: String,
    },
    /// The system refused the memory for an array.
    #[error("out of memory: an array of shape {shape:?} needs {bytes} bytes")]
    #[non_exhaustive]
    Memory {
        /// The array's shape.
        shape: Vec<usize>,
        /// What was asked for.
        bytes: u64,
    },
    /// Training met a number that is not finite.
    #[error("step {step}: {quantity} is not finite; try a lower rate")]
    #[non_exhaustive]
    Diverged {
        /// The update, from 1.
        step: usize,
        /// What was NaN or infinite.
        quantity: String,
    },
    /// Stored weights do not fit the model they are loaded into.
    #[error(
        "the weights do not fit the model{}{}{}{}",
        if *has_no_tensors { " (there are none, as when a prefix matches no name)" } else { "" },
        listed("missing", missing),
        listed("unexpected", unexpected),
        listed("misshapen", misshapen)
    )]
    #[non_exhaustive]
    Weights {
        /// Parameters that have no stored tensor.
        missing: Vec<String>,
        /// Stored tensors that have no parameter.
        unexpected: Vec<String>,
        /// Stored tensors of the wrong shape, each with both shapes.
        misshapen: Vec<String>,
        /// Whether there were no stored tensors at all.
        has_no_tensors: bool,
    },
}

fn listed(label: &str, names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("; {label}: {}", names.join(", ")) }
}

impl Error {
    /// An [`Error::Invalid`], for operations and callbacks of your own.
    pub fn invalid(argument: impl Display, expected: impl Display, found: impl Display) -> Self {
        Self::Invalid {
            argument: argument.to_string(),
            expected: expected.to_string(),
            found: found.to_string(),
        }
    }

    pub(crate) fn shape(argument: impl Display, expected: impl Display, found: &[usize]) -> Self {
        Self::Shape {
            argument: argument.to_string(),
            expected: expected.to_string(),
            found: found.to_vec(),
        }
    }

    pub(crate) fn device(reason: impl Display) -> Self {
        Self::Device { reason: reason.to_string() }
    }

    pub(crate) fn kept_only_in_int8() -> Self {
        let found = "one that was loaded for inference, and is kept only in int8";
        Self::invalid("weight", "one that has its f32 values", found)
    }

    /// For an array whose elements are `T`.
    pub(crate) fn memory<T>(shape: &[usize]) -> Self {
        let times = |bytes: u64, &axis: &usize| bytes.saturating_mul(axis as u64);
        Self::Memory {
            shape: shape.to_vec(),
            bytes: shape.iter().fold(size_of::<T>() as u64, times),
        }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn format(path: &Path, reason: impl Display) -> Self {
        Self::Format { path: path.to_owned(), reason: reason.to_string() }
    }
}

/// The most elements that one array may have: 16 GiB of f32.
const MAX_ELEMENTS: u64 = 1 << 32;

/// The element count of an array that is about to be made. An axis of zero counts as one towards
/// the limit, so that no product of some of the axes can overflow either.
pub(crate) fn check_size(argument: &str, shape: &[usize]) -> Result<usize> {
    match shape.iter().try_fold(1usize, |count, &axis| count.checked_mul(axis.max(1))) {
        Some(count) if count as u64 <= MAX_ELEMENTS => Ok(shape.iter().product()),
        _ => Err(Error::invalid(
            argument,
            format!("at most {MAX_ELEMENTS} elements"),
            format!("shape {shape:?}"),
        )),
    }
}

/// An empty vector with room for an array of `shape`. `Vec::with_capacity` would end the process if
/// there is not enough memory.
pub(crate) fn room_for<T>(shape: &[usize]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let len = check_size("a result", shape)?;
    values.try_reserve_exact(len).map_err(|_| Error::memory::<T>(shape))?;
    Ok(values)
}

/// As [`room_for`], filled with `value`.
pub(crate) fn filled_with<T: Clone>(shape: &[usize], value: T) -> Result<Vec<T>> {
    let mut values = room_for(shape)?;
    values.resize(shape.iter().product(), value);
    Ok(values)
}

pub(crate) fn check_shape(
    argument: impl Display,
    found: &[usize],
    expected: &[usize],
) -> Result<()> {
    if found == expected {
        Ok(())
    } else {
        Err(Error::shape(argument, format!("{expected:?}"), found))
    }
}

/// Refuses `found` unless `holds`.
pub(crate) fn ensure(
    holds: bool,
    argument: impl Display,
    expected: impl Display,
    found: impl Display,
) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(argument, expected, found)) }
}

pub(crate) fn check_positive(argument: &str, value: usize) -> Result<()> {
    ensure(value > 0, argument, "at least 1", value)
}

pub(crate) fn check_range(argument: &str, value: usize, most: usize) -> Result<()> {
    ensure((1..=most).contains(&value), argument, format_args!("1 to {most}"), value)
}

pub(crate) fn check_probability(argument: &str, p: f32) -> Result<()> {
    ensure((0.0..=1.0).contains(&p), argument, "a probability from 0 to 1", p)
}

pub(crate) fn check_non_negative(argument: &str, value: f32) -> Result<()> {
    ensure(value.is_finite() && value >= 0.0, argument, "a finite number, 0 or more", value)
}
