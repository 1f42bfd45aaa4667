//! The choice of a reader for a file of weights.

use std::path::Path;

use super::{Weights, pytorch};
use crate::warn::warn;
use crate::{Error, Result};

impl Weights {
    /// Reads a safetensors file or, with the feature `pytorch`, one from `torch.save`, running none of
    /// its code. Nested dicts give dotted names. Tensors in f64, f16 and bf16 become f32, and those
    /// that hold no floats are left out.
    ///
    /// Values come as they are stored, NaN included, so that a damaged file can be looked into. One
    /// that does not match the checksum from [`Self::write`] gets a warning on standard error.
    ///
    /// # Errors
    /// If the file is missing or broken.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        if pytorch::recognises(&bytes) {
            return pytorch::read(path, bytes);
        }
        let weights = Self::from_unchecked_safetensors(path, &bytes)?;
        weights.verify(path, &bytes).unwrap_or_else(warn);
        Ok(weights)
    }
}
