//! Rust's errors and panics as Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use packrnn::Error;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The exception with the same words.
pub fn exception(error: Error) -> PyErr {
    let words = error.to_string();
    match error {
        // PyO3 chooses the subclass of `OSError` by the kind.
        Error::Io { cause, .. } => std::io::Error::new(cause.kind(), words).into(),
        Error::Memory { .. } => PyMemoryError::new_err(words),
        Error::Device { .. } => PyRuntimeError::new_err(words),
        _ => PyValueError::new_err(words),
    }
}

/// Runs `work` while other Python threads run too.
///
/// PyO3 would make a panic an exception that `except Exception` misses, and so would end a server.
pub fn without_gil<T: Send>(
    py: Python,
    work: impl FnOnce() -> packrnn::Result<T> + Send,
) -> PyResult<T> {
    match py.detach(|| catch_unwind(AssertUnwindSafe(work))) {
        Ok(result) => result.map_err(exception),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let words = formatted.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Err(PyRuntimeError::new_err(format!("packrnn has a bug, and panicked: {words}")))
        }
    }
}
