//! Files from `torch.save`.

use std::path::Path;

use super::Weights;
use crate::{Error, Result};

/// Whether these are a zip archive or a pickle, and not safetensors, whose header starts at byte 8.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
        || matches!(bytes, [0x80, 2..=5, ..]) && bytes.get(8) != Some(&b'{')
}

#[cfg(not(feature = "pytorch"))]
pub fn read(path: &Path, _: Vec<u8>) -> Result<Weights> {
    Err(Error::format(
        path,
        "is from torch.save, which only a build with the feature `pytorch` reads",
    ))
}

#[cfg(feature = "pytorch")]
pub fn read(path: &Path, bytes: Vec<u8>) -> Result<Weights> {
    use pytorch_reader::{DType, PytorchReader};
    use safetensors::Dtype;

    /// How many times its own size a file may unpack to. Views of one storage each count in full.
    const MAX_GROWTH: usize = 64;

    let broken = |error: &dyn std::fmt::Display| {
        Error::format(path, format!("not a whole PyTorch file ({error})"))
    };
    let most = bytes.len().max(1 << 20).saturating_mul(MAX_GROWTH);
    let file = PytorchReader::from_bytes(bytes, None).map_err(|error| broken(&error))?;
    let claimed =
        file.tensors().values().fold(0usize, |sum, tensor| sum.saturating_add(tensor.byte_len()));
    if claimed > most {
        return Err(Error::format(
            path,
            format!("claims {claimed} bytes of tensors, over {MAX_GROWTH} times its size"),
        ));
    }
    let mut weights = Weights::default();
    for (name, tensor) in file.tensors() {
        let dtype = match tensor.dtype() {
            DType::F32 => Dtype::F32,
            DType::F64 => Dtype::F64,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            _ => continue,
        };
        let data = tensor.read().map_err(|error| broken(&error))?;
        let decoded = super::safetensors::decode(dtype, tensor.shape(), &data)
            .map_err(|error| broken(&error))?;
        if let Some(decoded) = decoded {
            weights.insert(name.clone(), decoded);
        }
    }
    Ok(weights)
}
