//! The choice of a reader for a file of weights.

use std::path::Path;

use super::{Weights, pytorch};
use crate::{Error, Result};

impl Weights {
    /// Reads a safetensors file or, with the feature `pytorch`, one from `torch.save`, running none of
    /// its code. Nested dicts give dotted names. Tensors in f64, f16 and bf16 become f32, and those
    /// that hold no floats are left out.
    ///
    /// # Errors
    /// If the file is missing or broken.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        if pytorch::recognises(&bytes) {
            pytorch::read(path, bytes)
        } else {
            Self::from_safetensors(path, &bytes)
        }
    }
}
