//! Safetensors files.

use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use super::Weights;
use crate::error::{check_shape, check_size};
use crate::{Error, Result, Tensor, files};

impl Weights {
    pub(crate) fn from_safetensors(path: &Path, bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|error| {
            Error::format(path, format!("not a whole safetensors file ({error})"))
        })?;
        let mut weights = Self::default();
        for (name, view) in file.iter() {
            let tensor = decode(view.dtype(), view.shape(), view.data())
                .map_err(|error| Error::format(path, format!("{name}: {error}")))?;
            if let Some(tensor) = tensor {
                weights.insert(name, tensor);
            }
        }
        Ok(weights)
    }

    /// Writes a safetensors file of f32, which replaces any earlier one all at once.
    ///
    /// # Errors
    /// If the disk refuses. An earlier file is then left as it was.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let (header, values) = self.encode()?;
        files::write_atomically(path.as_ref(), |file| write_encoded(file, &header, &values))
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let (header, values) = self.encode()?;
        let mut bytes = Vec::new();
        write_encoded(&mut bytes, &header, &values).expect("a vector takes any write");
        Ok(bytes)
    }

    /// The header and the values that follow it. The crate's own writers would copy every tensor first.
    fn encode(&self) -> Result<(String, Vec<&[f32]>)> {
        let mut end = 0;
        let describe = |(name, tensor): (&str, &Tensor)| {
            let start = end;
            end += tensor.len() * size_of::<f32>();
            (
                name.to_owned(),
                TensorInfo {
                    dtype: Dtype::F32,
                    shape: tensor.shape().to_vec(),
                    data_offsets: (start, end),
                },
            )
        };
        // The mark that PyTorch's tools look for.
        let mark = [("format".to_owned(), "pt".to_owned())].into();
        let refused = |error: &dyn std::fmt::Display| {
            Error::invalid("weights", "what safetensors can hold", error)
        };
        let header = Metadata::new(Some(mark), self.iter().map(describe).collect())
            .map_err(|error| refused(&error))?;
        let header = serde_json::to_string(&header).map_err(|error| refused(&error))?;
        let padding = " ".repeat(header.len().next_multiple_of(8) - header.len());
        Ok((
            header + &padding,
            self.iter().map(|(_, tensor)| tensor.values()).collect::<Result<_>>()?,
        ))
    }
}

fn write_encoded(
    out: &mut dyn std::io::Write,
    header: &str,
    values: &[&[f32]],
) -> std::io::Result<()> {
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(header.as_bytes())?;
    for piece in values.iter().flat_map(|values| values.chunks(1 << 16)) {
        let bytes: Vec<_> = piece.iter().map(|x| x.to_le_bytes()).collect();
        out.write_all(bytes.as_flattened())?;
    }
    Ok(())
}

/// The tensor in little-endian `data`, or `None` if it holds no floats.
pub(super) fn decode(dtype: Dtype, shape: &[usize], data: &[u8]) -> Result<Option<Tensor>> {
    let tensor = match dtype {
        Dtype::F32 => convert(shape, data, f32::from_le_bytes)?,
        Dtype::F64 => convert(shape, data, |bytes| f64::from_le_bytes(bytes) as f32)?,
        Dtype::F16 => convert(shape, data, |bytes| f16::from_le_bytes(bytes).to_f32())?,
        Dtype::BF16 => convert(shape, data, |bytes| bf16::from_le_bytes(bytes).to_f32())?,
        _ => return Ok(None),
    };
    Ok(Some(tensor))
}

fn convert<const N: usize>(
    shape: &[usize],
    data: &[u8],
    to_f32: impl Fn([u8; N]) -> f32,
) -> Result<Tensor> {
    let elements = data.as_chunks().0;
    check_shape("elements", &[elements.len()], &[check_size("a tensor", shape)?])?;
    Tensor::from_values(shape, elements.iter().map(|&bytes| to_f32(bytes)))
}
