//! Where a tensor's elements are.

use std::sync::OnceLock;

use crate::Result;
use crate::cpu::memory::Buffer;
use crate::cuda::{Array, Gpu};
use crate::device::Location;

/// Elements that belong on the host, or on a GPU. Those of a GPU can lie on either side or on both, and
/// are copied to a side when it first needs them.
pub struct Storage {
    pub location: Location,
    on_host: OnceLock<Buffer>,
    on_gpu: OnceLock<Array>,
}

impl Storage {
    #[inline]
    pub fn of_buffer(values: Buffer, location: Location) -> Self {
        Self { location, on_host: values.into(), on_gpu: OnceLock::new() }
    }

    pub fn of_array(array: Array) -> Self {
        Self { location: Some(array.gpu()), on_host: OnceLock::new(), on_gpu: array.into() }
    }

    /// The elements, if reading them needs no download.
    #[inline]
    pub fn known_values(&self) -> Option<&[f32]> {
        self.on_host.get().map(|values| &**values)
    }

    #[inline]
    pub fn values(&self) -> Result<&[f32]> {
        match self.known_values() {
            Some(values) => Ok(values),
            None => self.download(),
        }
    }

    fn download(&self) -> Result<&[f32]> {
        let array = self.on_gpu.get().expect("the elements lie on one side at least");
        let mut values = Buffer::unfilled(array.len());
        array.download(&mut values, f32::from_ne_bytes)?;
        Ok(self.on_host.get_or_init(|| values))
    }

    /// The elements on the host, to change. A GPU gets them again when it next needs them.
    #[inline]
    pub fn values_mut(&mut self) -> Result<&mut [f32]> {
        self.values()?;
        self.on_gpu.take();
        Ok(self.on_host.get_mut().expect("they were just read"))
    }

    /// The elements on `gpu`, if that is where they belong.
    pub fn array_on(&self, gpu: &'static Gpu) -> Result<Option<&Array>> {
        if self.location != Some(gpu) {
            return Ok(None);
        }
        if let Some(array) = self.on_gpu.get() {
            return Ok(Some(array));
        }
        let array = Array::of_floats(gpu, self.values()?)?;
        Ok(Some(self.on_gpu.get_or_init(|| array)))
    }
}
