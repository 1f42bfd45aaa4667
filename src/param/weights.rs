//! Named tensors, and the safetensors files that hold them.

use std::collections::BTreeMap;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use crate::{Error, Result, Tensor, files};

/// Tensors by name: PyTorch's state dict.
///
/// ```no_run
/// # use packrnn::{Cell, Module, Rnn, Weights};
/// let mut lstm = Rnn::from_weights(Cell::Lstm, &Weights::read("model.safetensors")?.under("encoder."))?;
/// lstm.weights().write("encoder.safetensors")?;
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights(BTreeMap<String, Tensor>);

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
        if super::pytorch::recognises(&bytes) {
            super::pytorch::read(path, bytes)
        } else {
            Self::from_safetensors(path, &bytes)
        }
    }

    pub(crate) fn from_safetensors(path: &Path, bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|error| {
            Error::format(path, format!("not a whole safetensors file ({error})"))
        })?;
        let mut weights = Self::default();
        for (name, view) in file.iter() {
            let tensor = decode(view.dtype(), view.shape(), view.data())
                .map_err(|error| Error::format(path, format!("{name}: {error}")))?;
            weights.extend(tensor.map(|tensor| (name.to_owned(), tensor)));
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
        Ok((header + &padding, self.0.values().map(Tensor::values).collect::<Result<_>>()?))
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.get(name)
    }

    /// Puts in a tensor, and returns any that had its name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: impl Into<Tensor>) -> Option<Tensor> {
        self.0.insert(name.into(), tensor.into())
    }

    /// The count of tensors.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out the tensor of this name.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.0.remove(name)
    }

    /// Every name and tensor, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The tensors whose names start with `prefix`, under the rest of their names. The dot after
    /// the prefix may be left out.
    pub fn under(&self, prefix: &str) -> Self {
        let prefix = dotted(prefix);
        let rest = |(name, tensor): (&str, &Tensor)| {
            name.strip_prefix(&prefix).map(|rest| (rest.to_owned(), tensor.clone()))
        };
        self.iter().filter_map(rest).collect()
    }

    /// The same tensors with `prefix` and a dot before each name.
    pub fn prefixed(&self, prefix: &str) -> Self {
        let prefix = dotted(prefix);
        self.iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor.clone())).collect()
    }

    /// The same tensors under the names that `rename` gives, such as `mlp.1` for the `mlp.2` of an
    /// `nn.Sequential` that numbers its activations too.
    ///
    /// # Errors
    /// If two tensors would get the same name.
    pub fn renamed(&self, mut rename: impl FnMut(&str) -> String) -> Result<Self> {
        let mut renamed = Self::default();
        for (name, tensor) in self.iter() {
            let new = rename(name);
            let free = renamed.insert(&new, tensor.clone()).is_none();
            crate::error::ensure(
                free,
                "renamed",
                "a name for each tensor",
                format_args!("{new} twice"),
            )?;
        }
        Ok(renamed)
    }

    /// The shape of the matrix of this name, from which a layer infers its sizes.
    pub(crate) fn matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        let mut missing = vec![];
        let mut unexpected = vec![];
        let mut misshapen = vec![];
        match self.get(name).map(Tensor::shape) {
            Some(&[rows, cols]) => return Ok([rows, cols]),
            Some(shape) => misshapen.push(format!("{name} is {shape:?}, not a matrix")),
            None => (missing, unexpected) = (vec![name.into()], self.0.keys().cloned().collect()),
        }
        Err(Error::Weights { missing, unexpected, misshapen })
    }
}

fn dotted(prefix: &str) -> String {
    if prefix.is_empty() || prefix.ends_with('.') {
        prefix.to_owned()
    } else {
        format!("{prefix}.")
    }
}

fn write_encoded(
    out: &mut dyn std::io::Write,
    header: &str,
    values: &[&[f32]],
) -> std::io::Result<()> {
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(header.as_bytes())?;
    let mut pieces = values.iter().flat_map(|values| values.chunks(1 << 16));
    pieces.try_for_each(|piece| {
        out.write_all(piece.iter().map(|x| x.to_le_bytes()).collect::<Vec<_>>().as_flattened())
    })
}

/// The tensor in little-endian `data`, or `None` if it holds no floats.
pub(super) fn decode(dtype: Dtype, shape: &[usize], data: &[u8]) -> Result<Option<Tensor>> {
    fn convert<const N: usize>(
        shape: &[usize],
        data: &[u8],
        f: impl Fn([u8; N]) -> f32,
    ) -> Result<Tensor> {
        let elements = data.as_chunks().0;
        crate::error::check_shape(
            "elements",
            &[elements.len()],
            &[crate::error::check_size("a tensor", shape)?],
        )?;
        Tensor::build(shape, |out| {
            out.iter_mut().zip(elements).for_each(|(out, &bytes)| *out = f(bytes))
        })
    }
    Some(match dtype {
        Dtype::F32 => convert(shape, data, f32::from_le_bytes),
        Dtype::F64 => convert(shape, data, |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => convert(shape, data, |bytes| f16::from_le_bytes(bytes).to_f32()),
        Dtype::BF16 => convert(shape, data, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        _ => return Ok(None),
    })
    .transpose()
}

impl Extend<(String, Tensor)> for Weights {
    fn extend<I: IntoIterator<Item = (String, Tensor)>>(&mut self, tensors: I) {
        self.0.extend(tensors);
    }
}

impl FromIterator<(String, Tensor)> for Weights {
    fn from_iter<I: IntoIterator<Item = (String, Tensor)>>(tensors: I) -> Self {
        Self(tensors.into_iter().collect())
    }
}

impl IntoIterator for Weights {
    type Item = (String, Tensor);
    type IntoIter = std::collections::btree_map::IntoIter<String, Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
