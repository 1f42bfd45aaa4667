//! x
mod error;
mod kernels;
mod rng;
pub use error::{Error, Result};
