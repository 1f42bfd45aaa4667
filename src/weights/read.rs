//! The choice of a reader for a file of weights.

use std::path::Path;

use super::{Weights, pytorch};
use crate::warn::warn;
use crate::{Error, Result};

impl Weights {
    /// Reads a safetensors file or, with the feature `pytorch`, one from `torch.save`, running none of
    /// its code. Floats of every size become f32, and all but dense tensors of floats are left out.
    /// Dicts, lists and objects give dotted names, and a whole module those of its state dict.
    ///
    /// Values come as they are stored, NaN included, so that a damaged file can be looked into. One
    /// that does not match the checksum from [`Self::write`] gets a warning on standard error.
    ///
    /// # Errors
    /// If the file is missing or broken.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        if is_from_pytorch(&bytes) {
            return pytorch::read(path, &bytes);
        }
        let weights = Self::from_unchecked_safetensors(path, &bytes)?;
        weights.verify(path, &bytes).unwrap_or_else(warn);
        Ok(weights)
    }
}

/// Whether these are a zip archive or a pickle, and not safetensors, whose header starts at byte 8.
fn is_from_pytorch(bytes: &[u8]) -> bool {
    // Pickles before protocol 2 have no mark, but the first in a file is PyTorch's magic number.
    bytes.starts_with(b"PK\x03\x04")
        || bytes.starts_with(b"L119547037146038801333356L")
        || matches!(bytes, [0x80, 2..=5, ..]) && bytes.get(8) != Some(&b'{')
}
