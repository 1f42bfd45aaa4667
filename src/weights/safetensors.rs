//! Safetensors files.
//!
//! Those written here have a checksum in their metadata, which other readers ignore.

use std::collections::BTreeMap;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;

use super::Weights;
use crate::error::{check_shape, check_size, ensure};
use crate::{Error, Result, Tensor, files};

const METADATA: &str = "__metadata__";
const CHECKSUM: &str = "packrnn_crc32";
/// Where the header starts, after its length.
const HEADER_START: usize = 8;

/// The safetensors library writes the metadata first. It is last here, which tells a file of ours
/// from one that another program has rewritten with new values and our old metadata.
#[derive(Serialize)]
struct Header<'a> {
    #[serde(flatten)]
    tensors: BTreeMap<&'a str, TensorInfo>,
    #[serde(rename = "__metadata__")]
    metadata: BTreeMap<&'a str, String>,
}

impl Weights {
    /// Refuses a file that does not match its checksum.
    pub(crate) fn from_safetensors(path: &Path, bytes: &[u8]) -> Result<Self> {
        let weights = Self::from_unchecked_safetensors(path, bytes)?;
        weights.verify(path, bytes)?;
        Ok(weights)
    }

    pub(super) fn from_unchecked_safetensors(path: &Path, bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|error| not_whole(path, error))?;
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

    /// Compares these weights with the checksum, if any, in the file that they were read from.
    pub(super) fn verify(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let (_, header) =
            SafeTensors::read_metadata(bytes).map_err(|error| not_whole(path, error))?;
        let Some(stored) = header.metadata().as_ref().and_then(|all| all.get(CHECKSUM)) else {
            return Ok(());
        };
        let is_rewritten =
            bytes[HEADER_START..].starts_with(format!("{{\"{METADATA}\"").as_bytes());
        if is_rewritten || *stored == self.checksum()? {
            return Ok(());
        }
        Err(Error::format(path, "is damaged: its tensors do not match its checksum"))
    }

    /// The CRC-32 of each tensor's name, shape and values.
    fn checksum(&self) -> Result<String> {
        let mut crc = crc32fast::Hasher::new();
        for (name, tensor) in self.iter() {
            crc.update(name.as_bytes());
            for &axis in tensor.shape() {
                crc.update(&(axis as u64).to_le_bytes());
            }
            for piece in little_endian(tensor.values()?) {
                crc.update(&piece);
            }
        }
        Ok(format!("{:08x}", crc.finalize()))
    }

    /// Writes a safetensors file of f32 with a checksum, which replaces any earlier one all at once.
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
        let (mut tensors, mut end) = (BTreeMap::new(), 0);
        for (name, tensor) in self.iter() {
            ensure(name != METADATA, "weights", "names that safetensors can hold", name)?;
            let data_offsets = (end, end + tensor.len() * size_of::<f32>());
            let shape = tensor.shape().to_vec();
            tensors.insert(name, TensorInfo { dtype: Dtype::F32, shape, data_offsets });
            end = data_offsets.1;
        }
        // PyTorch's tools look for the format.
        let metadata = [("format", "pt".to_owned()), (CHECKSUM, self.checksum()?)].into();
        let header = serde_json::to_string(&Header { tensors, metadata })
            .map_err(|error| Error::invalid("weights", "what safetensors can hold", error))?;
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
    for piece in values.iter().flat_map(|values| little_endian(values)) {
        out.write_all(&piece)?;
    }
    Ok(())
}

/// The bytes of `values`, in pieces that stay in cache.
fn little_endian(values: &[f32]) -> impl Iterator<Item = Vec<u8>> {
    let bytes = |piece: &[f32]| Vec::from_iter(piece.iter().map(|x| x.to_le_bytes()));
    values.chunks(1 << 16).map(move |piece| bytes(piece).into_flattened())
}

fn not_whole(path: &Path, error: safetensors::SafeTensorError) -> Error {
    Error::format(path, format!("not a whole safetensors file ({error})"))
}

/// The tensor in little-endian `data`, or `None` if it holds no floats.
fn decode(dtype: Dtype, shape: &[usize], data: &[u8]) -> Result<Option<Tensor>> {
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
