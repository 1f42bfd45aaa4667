//! The calls that stand for tensors in a pickle, and the values that they point to.

use ndarray::{ArrayView, IxDyn, ShapeBuilder};

use super::floats::Float;
use super::pickle::{Call, Id, Object, Pickle};
use crate::Tensor;

/// PyTorch's own limit.
const MAX_AXES: usize = 64;

/// What the pickle says of a storage.
pub struct Storage<'a> {
    pub key: Vec<u8>,
    /// Such as `FloatStorage`.
    pub class: &'a [u8],
    /// In old files a storage may be part of another, from this element on.
    offset: usize,
}

impl<'a> Storage<'a> {
    pub fn parse(pickle: &Pickle<'a>, object: &Object) -> Option<Self> {
        let &Object::Persistent(id) = object else { return None };
        let &[tag, class, key, _device, _len, ref part @ ..] = pickle.sequence(id)? else {
            return None;
        };
        let offset = match part.first().and_then(|&part| pickle.sequence(part)) {
            Some(&[_key, offset, _len]) => pickle.count(offset)?,
            _ => 0,
        };
        let class = pickle.global(class).map(|(_, name)| name).or(pickle.text(class))?;
        (pickle.text(tag)? == b"storage").then_some(Self {
            key: key_of(pickle, key)?,
            class,
            offset,
        })
    }
}

/// A storage's key, which is a short string or a number.
pub fn key_of(pickle: &Pickle, id: Id) -> Option<Vec<u8>> {
    match pickle.get(id) {
        Object::Text(text) if text.len() < 256 => Some(text.to_vec()),
        Object::Int(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// What a call of one of PyTorch's functions would make.
pub struct Rebuilt {
    /// `None` if it is sparse, quantised, nested or without data, or does not hold real floats.
    pub floats: Option<View>,
    /// The tensor within a parameter.
    pub data: Option<Id>,
    /// The attributes of a parameter or of a subclass.
    pub state: Option<Id>,
}

/// `None` for a call that makes no tensor.
pub fn rebuild(pickle: &Pickle, call: &Call) -> Result<Option<Rebuilt>, String> {
    let Some((b"torch._utils" | b"torch._tensor" | b"torch.tensor", function)) =
        pickle.global(call.function)
    else {
        return Ok(None);
    };
    let arguments = pickle.sequence(call.arguments).unwrap_or_default();
    let (data, state) = (arguments.first().copied(), arguments.get(3).copied());
    Ok(match function {
        b"_rebuild_parameter" | b"_rebuild_parameter_with_state" => {
            Some(Rebuilt { data, floats: None, state })
        }
        b"_rebuild_device_tensor_from_cpu_tensor" => {
            Some(Rebuilt { data, floats: None, state: None })
        }
        b"_rebuild_from_type" | b"_rebuild_from_type_v2" if arguments.len() >= 3 => {
            let (_, inner) = pickle.global(arguments[0]).unwrap_or_default();
            let floats = View::of_call(pickle, inner, arguments[2])?;
            Some(Rebuilt { data: None, floats, state })
        }
        _ if function.starts_with(b"_rebuild_") => {
            let floats = View::of_call(pickle, function, call.arguments)?;
            Some(Rebuilt { floats, data: None, state: None })
        }
        _ => None,
    })
}

/// A dense tensor of floats, as a way to read a storage.
pub struct View {
    pub key: Vec<u8>,
    float: Float,
    offset: usize,
    pub shape: Vec<usize>,
    strides: Vec<usize>,
    is_negated: bool,
}

impl View {
    /// `None` for any other kind of tensor.
    fn of_call(pickle: &Pickle, function: &[u8], arguments: Id) -> Result<Option<Self>, String> {
        // The last of the three gives the dtype before the flags. The others leave it to the storage.
        let (dtype_at, flags_at) = match function {
            b"_rebuild_tensor" | b"_rebuild_tensor_v2" => (None, 6),
            b"_rebuild_tensor_v3" => (Some(6), 7),
            _ => return Ok(None),
        };
        let broken = || "a tensor lacks its storage, type or shape".to_owned();
        let arguments = pickle.sequence(arguments).unwrap_or_default();
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(broken()) };
        let storage = Storage::parse(pickle, pickle.get(storage)).ok_or_else(broken)?;
        let dtype = match dtype_at {
            Some(at) => arguments.get(at).and_then(|&id| pickle.global(id)).ok_or_else(broken)?.1,
            None => storage.class,
        };
        let Some(float) = Float::named(dtype) else { return Ok(None) };
        let counts = |id| {
            let items = pickle.sequence(id).filter(|items| items.len() <= MAX_AXES)?;
            items.iter().map(|&item| pickle.count(item)).collect::<Option<Vec<_>>>()
        };
        Ok(Some(Self {
            key: storage.key,
            float,
            offset: pickle.count(offset).ok_or_else(broken)?.saturating_add(storage.offset),
            shape: counts(shape).ok_or_else(broken)?,
            strides: counts(strides).ok_or_else(broken)?,
            is_negated: arguments.get(flags_at).is_some_and(|&flags| is_negated(pickle, flags)),
        }))
    }

    /// The size of its elements as they are stored.
    pub fn bytes(&self) -> usize {
        self.shape.iter().fold(self.float.size, |bytes, &axis| bytes.saturating_mul(axis))
    }

    /// `None` if it does not lie within `storage`.
    pub fn decode(&self, storage: &[u8], is_big_endian: bool) -> crate::Result<Option<Tensor>> {
        if self.shape.contains(&0) {
            return Tensor::zeros(&self.shape).map(Some);
        }
        match self.float.size {
            1 => self.decode_as::<1>(storage, is_big_endian),
            2 => self.decode_as::<2>(storage, is_big_endian),
            4 => self.decode_as::<4>(storage, is_big_endian),
            _ => self.decode_as::<8>(storage, is_big_endian),
        }
    }

    fn decode_as<const SIZE: usize>(
        &self,
        storage: &[u8],
        is_big_endian: bool,
    ) -> crate::Result<Option<Tensor>> {
        let elements = storage.as_chunks::<SIZE>().0.get(self.offset..).unwrap_or_default();
        let layout = IxDyn(&self.shape).strides(IxDyn(&self.strides));
        let fits = self.strides.len() == self.shape.len();
        let Some(Ok(elements)) = fits.then(|| ArrayView::from_shape(layout, elements)) else {
            return Ok(None);
        };
        let value = |element: &[u8; SIZE]| {
            let mut bytes = [0; 8];
            bytes[..SIZE].copy_from_slice(element);
            if is_big_endian {
                bytes[..SIZE].reverse();
            }
            let value = (self.float.to_f32)(u64::from_le_bytes(bytes));
            if self.is_negated { -value } else { value }
        };
        Tensor::from_values(&self.shape, elements.iter().map(value)).map(Some)
    }
}

/// PyTorch can negate a tensor by setting a flag, which is one of two in a dict.
fn is_negated(pickle: &Pickle, flags: Id) -> bool {
    let Object::Dict(flags) = pickle.get(flags) else { return false };
    flags.iter().take(2).any(|&[name, is_set]| {
        pickle.text(name) == Some(b"neg")
            && matches!(pickle.get(is_set), Object::Bool(true) | Object::Int(1))
    })
}
