//! `packrnn._native`: the Rust side of the Python package. `_native.pyi` has its types.

mod crf;
mod errors;
mod exchange;
mod layer;
mod models;
mod padding;
mod rnn;
mod strings;
mod threads;

#[path = "../../src/bin/packrnn/main.rs"]
#[expect(dead_code, reason = "Python's script takes the place of `main`")]
mod program;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::crf::{CrfBatch, forbidden_by_bio};
    #[pymodule_export]
    use crate::layer::{Network, Record, check_options, has_bf16};
    #[pymodule_export]
    use crate::models::{LanguageModel, Likelihood, Translation, Translator};
    #[pymodule_export]
    use crate::padding::Padding;
    #[pymodule_export]
    use crate::rnn::Rnn;
    #[pymodule_export]
    use crate::threads::{panic_for_tests, use_openmp_of};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Returns to the system the memory that the kernels keep for reuse.
    #[pyfunction]
    fn release_buffers() {
        packrnn::release_buffers();
    }

    /// Runs the `packrnn` program, and returns its exit code.
    #[pyfunction]
    fn run_program(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
        crate::errors::without_gil(py, || Ok(crate::program::run_with(arguments)))
    }
}
