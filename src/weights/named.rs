//! Named tensors.

use std::collections::BTreeMap;

use crate::{Error, Result, Tensor};

/// Tensors by name: PyTorch's state dict.
///
/// ```
/// use packrnn::{Cell, Module, Rng, Rnn, Weights};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let lstm = Rnn::builder(Cell::Lstm, 8, 16).build(&mut Rng::new(1))?;
/// lstm.weights().prefixed("encoder.").write(&path)?;
///
/// let all = Weights::read(&path)?;
/// assert_eq!(all.get("encoder.weight_ih_l0").unwrap().shape(), [4 * 16, 8]);
/// let loaded = Rnn::from_weights(Cell::Lstm, &all.under("encoder."))?;
/// assert_eq!(loaded.weights(), lstm.weights());
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights(BTreeMap<String, Tensor>);

impl Weights {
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

    /// The name of the first tensor that holds a NaN.
    pub(crate) fn first_with_nan(&self) -> Result<Option<&str>> {
        for (name, tensor) in self.iter() {
            if tensor.values()?.iter().any(|x| x.is_nan()) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The shape of the matrix of this name.
    pub(crate) fn matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        self.layer_matrix_shape(name, |_| true)
    }

    /// The same, for a layer that infers its sizes from the matrix. If that is missing, the error
    /// also lists the names that the layer would not take.
    pub(crate) fn layer_matrix_shape(
        &self,
        name: &str,
        takes: impl Fn(&str) -> bool,
    ) -> Result<[usize; 2]> {
        let mut missing = vec![];
        let mut unexpected = vec![];
        let mut misshapen = vec![];
        match self.get(name).map(Tensor::shape) {
            Some(&[rows, cols]) => return Ok([rows, cols]),
            Some(shape) => misshapen.push(format!("{name} is {shape:?}, not a matrix")),
            None => {
                missing.push(name.into());
                unexpected.extend(self.0.keys().filter(|other| !takes(other)).cloned());
            }
        }
        Err(Error::Weights { missing, unexpected, misshapen, has_no_tensors: self.is_empty() })
    }
}

fn dotted(prefix: &str) -> String {
    if prefix.is_empty() || prefix.ends_with('.') {
        prefix.to_owned()
    } else {
        format!("{prefix}.")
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
