//! The elements of a stored tensor.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use half::{bf16, f16};
use ndarray::ArrayD;

use super::proto::{StoredTensor, element};
use crate::error::check_size;

/// Weights and the indices that pick among them. An f64 holds either exactly.
pub type Numbers = ArrayD<f64>;

/// A result whose error says why a part of a file cannot be used.
pub type Reading<T> = Result<T, String>;

/// `folder` is that of the model's file.
pub fn decode(tensor: &StoredTensor, folder: &Path) -> Reading<Numbers> {
    let name = &tensor.name;
    let shape = tensor.shape.iter().map(|&axis| usize::try_from(axis));
    let shape: Vec<_> =
        shape.collect::<Result<_, _>>().map_err(|_| format!("{name} has a negative length"))?;
    let count = check_size(name, &shape).map_err(|error| error.to_string())?;
    let stored = Stored { tensor, folder, count };
    let halves =
        |widen: fn(u16) -> f64| tensor.short_ints.iter().map(move |&bits| widen(bits as u16));
    let (from_f16, from_bf16) =
        (|bits| f16::from_bits(bits).into(), |bits| bf16::from_bits(bits).into());
    let values = match tensor.element {
        element::F32 => stored.values(tensor.floats.iter().copied(), f32::from_le_bytes),
        element::F64 => stored.values(tensor.doubles.iter().copied(), f64::from_le_bytes),
        element::F16 => {
            stored.values(halves(from_f16), |bytes| from_f16(u16::from_le_bytes(bytes)))
        }
        element::BF16 => {
            stored.values(halves(from_bf16), |bytes| from_bf16(u16::from_le_bytes(bytes)))
        }
        element::I32 => stored.values(tensor.short_ints.iter().copied(), i32::from_le_bytes),
        element::I64 => {
            let listed = tensor.ints.iter().map(|&int| int as f64);
            stored.values(listed, |bytes| i64::from_le_bytes(bytes) as f64)
        }
        other => Err(format!("{name} has ONNX's element type {other}, and not floats or indices")),
    }?;
    let found = values.len();
    Numbers::from_shape_vec(shape, values)
        .map_err(|_| format!("{name} has {found} elements, but the shape {:?}", tensor.shape))
}

struct Stored<'a> {
    tensor: &'a StoredTensor,
    folder: &'a Path,
    count: usize,
}

impl Stored<'_> {
    /// The elements in the tensor's bytes, or else those that are `listed`.
    fn values<T: Into<f64>, const BYTES: usize>(
        &self,
        listed: impl Iterator<Item = T>,
        from_bytes: impl Fn([u8; BYTES]) -> T,
    ) -> Reading<Vec<f64>> {
        let convert =
            |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&own| from_bytes(own).into()).collect();
        Ok(if !self.tensor.external.is_empty() {
            convert(&self.external_bytes(self.count as u64 * BYTES as u64)?)
        } else if !self.tensor.raw.is_empty() {
            convert(&self.tensor.raw)
        } else {
            listed.map(Into::into).collect()
        })
    }

    fn external_bytes(&self, len: u64) -> Reading<Vec<u8>> {
        let StoredTensor { name, external, .. } = self.tensor;
        let entry = |key: &str| {
            external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let location = Path::new(entry("location").unwrap_or(""));
        if !location
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(format!("{name} is in {}, outside the model's folder", location.display()));
        }
        let offset = entry("offset").map_or(Ok(0), str::parse);
        let offset = offset.map_err(|_| format!("{name} has an offset that is no number"))?;
        let path = self.folder.join(location);
        let read = || {
            let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
            file.seek(SeekFrom::Start(offset))?;
            file.take(len).read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = read().map_err(|cause| format!("{name} is in {}: {cause}", path.display()))?;
        if (bytes.len() as u64) < len {
            return Err(format!("{name} is in {}, which is cut short", path.display()));
        }
        Ok(bytes)
    }
}
