//! The named walk over a model's parameters.

use std::collections::{BTreeMap, BTreeSet};

use super::{Param, Weights};
use crate::ops::{Weight, same_bits};
use crate::{Device, Error, Result, Tensor};

/// Anything that has parameters. Optimisers, saving and freezing all find them through this trait.
///
/// [`impl_module!`](crate::impl_module) implements it for a struct of layers. It is also implemented
/// for a [`Param`], and for an `Option`, `Vec`, `Box` or tuple of modules.
///
/// ```
/// use packrnn::{Cell, Linear, Module, Rng, Rnn};
///
/// let rng = &mut Rng::new(1);
/// let model = (Rnn::builder(Cell::Gru, 8, 16).build(rng)?, Linear::new(16, 2, rng)?);
/// let weights = model.weights();
/// assert_eq!(weights.get("0.weight_ih_l0").unwrap().shape(), [3 * 16, 8]);
/// assert_eq!(weights.get("1.weight").unwrap().shape(), [2, 16]);
/// # Ok::<(), packrnn::Error>(())
/// ```
pub trait Module {
    /// Every parameter with its dotted name. A tied parameter appears under each of its names.
    fn params(&self) -> Vec<(String, &Param)>;

    /// Every parameter once, under its first name.
    fn params_mut(&mut self) -> Vec<(String, &mut Param)>;

    /// Stops or resumes training. A frozen parameter gets no gradient and no update.
    fn set_frozen(&mut self, frozen: bool) {
        for (_, param) in self.params_mut() {
            param.freeze(frozen);
        }
    }

    /// Moves the parameters to `device`, where these layers then run, and chooses the
    /// [precision](crate::Precision) of their products.
    ///
    /// # Errors
    /// If a GPU is out of memory, or a weight is [kept only in int8](crate::Rnn::for_inference) and
    /// `device` has another precision. Nothing changes then.
    fn set_device(&mut self, device: &Device) -> Result<()> {
        replace_weights(self.params_mut(), &|param| param.weight().moved_to(device))
    }

    /// The current values by name, as PyTorch's `state_dict`. Nothing is copied.
    fn weights(&self) -> Weights {
        self.params().into_iter().map(|(name, param)| (name, param.value().clone())).collect()
    }

    /// Takes every parameter's value from `weights`. A tied parameter needs only one of its names.
    ///
    /// # Errors
    /// [`Error::Weights`] lists what is missing, unexpected or misshapen. Nothing changes then.
    fn load_weights(&mut self, weights: &Weights) -> Result<()> {
        let (values, _) = match_by_name(&self.params(), weights, true)?;
        take_values(self.params_mut(), &values)
    }

    /// Takes the values that `weights` has, and leaves the other parameters as they are: PyTorch's
    /// `strict=False`. Returns the names that only one side has.
    ///
    /// # Errors
    /// [`Error::Weights`] if a tensor is misshapen, or if no name matches at all. Nothing changes then.
    fn load_matching_weights(&mut self, weights: &Weights) -> Result<Unmatched> {
        let (values, unmatched) = match_by_name(&self.params(), weights, false)?;
        take_values(self.params_mut(), &values).map(|()| unmatched)
    }
}

/// What [`Module::load_matching_weights`] left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmatched {
    /// Parameters that have no stored tensor.
    pub missing: Vec<String>,
    /// Stored tensors that have no parameter.
    pub unexpected: Vec<String>,
}

/// `values` go by the parameters' ids.
fn take_values(params: Vec<(String, &mut Param)>, values: &BTreeMap<u64, Tensor>) -> Result<()> {
    replace_weights(params, &|param| match values.get(&param.id()) {
        Some(value) => Weight::on_device(value, param.device()),
        None => Ok(param.weight().clone()),
    })
}

/// Gives every parameter its new weight, or none if one cannot be made.
fn replace_weights(
    params: Vec<(String, &mut Param)>,
    make: &dyn Fn(&Param) -> Result<Weight>,
) -> Result<()> {
    let weights = params.iter().map(|(_, param)| make(param)).collect::<Result<Vec<_>>>()?;
    for ((_, param), weight) in params.into_iter().zip(weights) {
        param.set_weight(weight);
    }
    Ok(())
}

/// Frees the f32 values of each weight that has run in int8, and empties the pool that they went to.
pub(crate) fn keep_only_int8(module: &mut dyn Module) {
    for (_, param) in module.params_mut() {
        param.keep_only_int8();
    }
    crate::device::release_buffers();
}

/// The tensor in `weights` for each parameter's id.
fn match_by_name(
    params: &[(String, &Param)],
    weights: &Weights,
    is_strict: bool,
) -> Result<(BTreeMap<u64, Tensor>, Unmatched)> {
    let mut found = BTreeMap::new();
    let mut misshapen = Vec::new();
    for (name, param) in params {
        let Some(tensor) = weights.get(name) else { continue };
        let (first_name, first) = *found.entry(param.id()).or_insert((name, tensor));
        if tensor.shape() != param.shape() {
            misshapen.push(format!("{name} is {:?}, not {:?}", tensor.shape(), param.shape()));
        } else if first_name != name && !same_bits(first, tensor)? {
            misshapen.push(format!("{name} is tied to {first_name}, but differs from it"));
        }
    }
    let absent = params.iter().filter(|(_, param)| !found.contains_key(&param.id()));
    let missing: Vec<_> = absent.map(|(name, _)| name.clone()).collect();
    let known: BTreeSet<_> = params.iter().map(|(name, _)| name.as_str()).collect();
    let unexpected: Vec<_> = weights
        .iter()
        .filter(|(name, _)| !known.contains(name))
        .map(|(name, _)| name.into())
        .collect();
    let names_fit =
        (missing.is_empty() && unexpected.is_empty()) || !(is_strict || found.is_empty());
    if !names_fit || !misshapen.is_empty() {
        let has_no_tensors = weights.is_empty();
        return Err(Error::Weights { missing, unexpected, misshapen, has_no_tensors });
    }
    let values = found.into_iter().map(|(id, (_, tensor))| (id, tensor.clone())).collect();
    Ok((values, Unmatched { missing, unexpected }))
}

/// Every parameter once, under its first name.
pub fn distinct_params(module: &(impl Module + ?Sized)) -> Vec<(String, &Param)> {
    let mut seen = BTreeSet::new();
    module.params().into_iter().filter(|(_, param)| seen.insert(param.id())).collect()
}

/// Implements [`Module`] for a struct, given the fields that are layers or parameters.
///
/// Names join with dots, as in PyTorch. After `tied`, a parameter gets a second name in files. A field
/// that is left out is neither trained nor saved: [`Gradients::unexpected`](crate::Gradients::unexpected) finds it.
///
/// ```
/// use packrnn::{Embedding, Module, Param, Rng, Tensor, impl_module};
///
/// struct Model {
///     embedding: Embedding,
///     bias: Param,
/// }
/// impl_module!(Model { embedding, bias } tied { "output.weight" = embedding.weight() });
///
/// let embedding = Embedding::builder(10, 4).build(&mut Rng::new(1))?;
/// let model = Model { embedding, bias: Param::new(Tensor::zeros(&[10])?) };
/// let names: Vec<_> = model.params().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["embedding.weight", "bias", "output.weight"]);
/// # Ok::<(), packrnn::Error>(())
/// ```
///
/// A generic struct gives its parameters in square brackets:
///
/// ```
/// struct Twins<M> {
///     left: M,
///     right: M,
/// }
/// packrnn::impl_module!(impl [M: packrnn::Module] Twins<M> { left, right });
/// ```
#[macro_export]
macro_rules! impl_module {
    (impl [$($generics:tt)*] $type:ty { $($field:ident),* $(,)? }
        $(tied { $($alias:literal = $owner:ident . $getter:ident ()),* $(,)? })?) => {
        impl<$($generics)*> $crate::Module for $type {
            fn params(&self) -> ::std::vec::Vec<(::std::string::String, &$crate::Param)> {
                $crate::impl_module!(@walk params, $($field = &self.$field),*)
                    $($(.chain([($alias.into(), self.$owner.$getter())]))*)?
                    .collect()
            }

            fn params_mut(&mut self) -> ::std::vec::Vec<(::std::string::String, &mut $crate::Param)> {
                $crate::impl_module!(@walk params_mut, $($field = &mut self.$field),*).collect()
            }
        }
    };
    ($type:ty { $($fields:tt)* } $($tied:tt)*) => {
        $crate::impl_module!(impl [] $type { $($fields)* } $($tied)*);
    };
    (@walk $method:ident, $($field:ident = $member:expr),*) => {
        ::std::iter::empty()$(.chain($crate::impl_module!(@under $field, $crate::Module::$method($member))))*
    };
    (@under $field:ident, $params:expr) => {
        $params.into_iter().map(|(name, param)| {
            let dot = if name.is_empty() { "" } else { "." };
            (::std::format!("{}{dot}{name}", ::std::stringify!($field)), param)
        })
    };
}

/// A parameter's own name is empty, so that it takes the name of the field that holds it.
impl Module for Param {
    fn params(&self) -> Vec<(String, &Param)> {
        vec![(String::new(), self)]
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        vec![(String::new(), self)]
    }
}

impl<M: Module> Module for Option<M> {
    fn params(&self) -> Vec<(String, &Param)> {
        self.iter().flat_map(M::params).collect()
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        self.iter_mut().flat_map(M::params_mut).collect()
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn params(&self) -> Vec<(String, &Param)> {
        M::params(self)
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        M::params_mut(self)
    }
}

/// Members are named by number, as in PyTorch's `ModuleList`.
impl<M: Module> Module for Vec<M> {
    fn params(&self) -> Vec<(String, &Param)> {
        numbered(self.iter().map(M::params))
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        numbered(self.iter_mut().map(M::params_mut))
    }
}

/// A tuple's members are named by number too.
macro_rules! tuples {
    ($(($($member:ident $index:tt),*)),*) => {$(
        impl<$($member: Module),*> Module for ($($member,)*) {
            fn params(&self) -> Vec<(String, &Param)> {
                numbered([$(self.$index.params()),*].into_iter())
            }

            fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
                numbered([$(self.$index.params_mut()),*].into_iter())
            }
        }
    )*};
}
tuples!(
    (A 0, B 1),
    (A 0, B 1, C 2),
    (A 0, B 1, C 2, D 3),
    (A 0, B 1, C 2, D 3, E 4),
    (A 0, B 1, C 2, D 3, E 4, F 5)
);

fn numbered<P>(members: impl Iterator<Item = Vec<(String, P)>>) -> Vec<(String, P)> {
    let under =
        |index: usize, name: String| format!("{index}.{name}").trim_end_matches('.').to_owned();
    let member = |(index, params): (usize, Vec<_>)| {
        params.into_iter().map(move |(name, param)| (under(index, name), param))
    };
    members.enumerate().flat_map(member).collect()
}
