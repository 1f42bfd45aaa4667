//! Where a tensor's elements are.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;

use crate::cpu::memory::Buffer;
use crate::cuda::{Array, Gpu};
use crate::device::{HOST, Location};
use crate::{Error, Result};

/// Floats that another library owns, such as those of a PyTorch tensor.
pub trait Lent: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The same floats at every call.
    fn values(&self) -> &[f32];
}

/// Elements that belong on the host, or on a GPU. Those of a GPU can lie on either side or on both, and
/// are copied to a side when it first needs them.
pub struct Storage {
    pub location: Location,
    on_host: OnceLock<Buffer>,
    on_gpu: OnceLock<Array>,
    /// It takes the place of `on_host`, and is never written to.
    lent: Option<Box<dyn Lent>>,
    /// Whether the elements were a weight's, and have been freed since it is kept in int8.
    pub is_only_in_int8: bool,
}

impl Storage {
    #[inline]
    pub fn of_buffer(values: Buffer, location: Location) -> Self {
        Self { location, on_host: values.into(), ..Self::absent() }
    }

    pub fn of_array(array: Array) -> Self {
        Self { location: Some(array.gpu()), on_gpu: array.into(), ..Self::absent() }
    }

    pub fn of_lent(values: Box<dyn Lent>) -> Self {
        Self { lent: Some(values), ..Self::absent() }
    }

    pub fn is_lent(&self) -> bool {
        self.lent.is_some()
    }

    /// Elements that there is no memory for. Reading them is an error.
    #[inline]
    pub fn absent() -> Self {
        let (on_host, on_gpu) = (OnceLock::new(), OnceLock::new());
        Self { location: HOST, on_host, on_gpu, lent: None, is_only_in_int8: false }
    }

    pub fn only_in_int8() -> Self {
        Self { is_only_in_int8: true, ..Self::absent() }
    }

    /// The elements, if reading them needs no download.
    #[inline]
    pub fn known_values(&self) -> Option<&[f32]> {
        match self.on_host.get() {
            Some(values) => Some(values),
            None => self.lent.as_deref().map(Lent::values),
        }
    }

    /// `shape` is the tensor's, here and below.
    #[inline]
    pub fn values(&self, shape: &[usize]) -> Result<&[f32]> {
        match self.known_values() {
            Some(values) => Ok(values),
            None => self.download(shape),
        }
    }

    fn download(&self, shape: &[usize]) -> Result<&[f32]> {
        if self.is_only_in_int8 {
            return Err(Error::kept_only_in_int8());
        }
        let array = self.on_gpu.get().ok_or_else(|| Error::memory::<f32>(shape))?;
        let mut values = Buffer::unfilled(shape)?;
        array.download(&mut values, f32::from_ne_bytes)?;
        Ok(self.on_host.get_or_init(|| values))
    }

    /// The elements on the host, to change. A GPU gets them again when it next needs them.
    #[inline]
    pub fn values_mut(&mut self, shape: &[usize]) -> Result<&mut [f32]> {
        self.values(shape)?;
        self.on_gpu.take();
        Ok(self.on_host.get_mut().expect("they were just read"))
    }

    /// The elements on `gpu`, if that is where they belong.
    pub fn array_on(&self, gpu: &'static Gpu, shape: &[usize]) -> Result<Option<&Array>> {
        if self.location != Some(gpu) {
            return Ok(None);
        }
        if let Some(array) = self.on_gpu.get() {
            return Ok(Some(array));
        }
        let array = Array::of_floats(gpu, self.values(shape)?)?;
        Ok(Some(self.on_gpu.get_or_init(|| array)))
    }
}
