//! Named tensors, and the safetensors files that hold them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::TensorView;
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
    /// Reads a safetensors file. Tensors in f64, f16 and bf16 become f32, and those that hold no
    /// floats are left out.
    ///
    /// # Errors
    /// If the file is missing or broken.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        let file = SafeTensors::deserialize(&bytes).map_err(|error| {
            Error::format(path, format!("not a whole safetensors file ({error})"))
        })?;
        let mut weights = Self::default();
        for (name, view) in file.iter() {
            let tensor =
                decode(&view).map_err(|error| Error::format(path, format!("{name}: {error}")))?;
            weights.extend(tensor.map(|tensor| (name.to_owned(), tensor)));
        }
        Ok(weights)
    }

    /// Writes a safetensors file of f32, which replaces any earlier one all at once.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_atomically(path.as_ref(), &self.to_bytes()?)
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        self.iter().try_for_each(|(_, tensor)| tensor.values().map(drop))?;
        // The mark that PyTorch's tools look for.
        let metadata = [("format".to_owned(), "pt".to_owned())].into();
        safetensors::serialize(
            self.iter().map(|(name, tensor)| (name, Stored(tensor))),
            Some(metadata),
        )
        .map_err(|error| Error::invalid("weights", "what safetensors can hold", error))
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.get(name)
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

    /// The shape of the matrix of this name, from which a layer infers its sizes.
    pub(crate) fn matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        let (mut missing, mut unexpected, mut misshapen) = (vec![], vec![], vec![]);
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

fn decode(view: &TensorView) -> Result<Option<Tensor>> {
    fn convert<const N: usize>(view: &TensorView, f: impl Fn([u8; N]) -> f32) -> Result<Tensor> {
        Tensor::build(view.shape(), |out| {
            out.iter_mut().zip(view.data().as_chunks().0).for_each(|(out, &bytes)| *out = f(bytes))
        })
    }
    Some(match view.dtype() {
        Dtype::F32 => convert(view, f32::from_le_bytes),
        Dtype::F64 => convert(view, |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => convert(view, |bytes| f16::from_le_bytes(bytes).to_f32()),
        Dtype::BF16 => convert(view, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        _ => return Ok(None),
    })
    .transpose()
}

/// A tensor whose values are on the host.
struct Stored<'a>(&'a Tensor);

impl safetensors::View for Stored<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let values = self.0.values().expect("fetched before");
        values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened().into()
    }

    fn data_len(&self) -> usize {
        self.0.len() * size_of::<f32>()
    }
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
