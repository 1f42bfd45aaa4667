//! Memory on a GPU.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::result as driver;
use cudarc::driver::sys::CUdeviceptr;
use half::bf16;
use half::slice::HalfFloatSliceExt;

use super::gpu::{Gpu, failed};
use crate::{Precision, Result};

/// Bytes from the GPU's pool.
#[derive(Debug)]
pub(super) struct Bytes {
    gpu: Arc<Gpu>,
    allocation: (CUdeviceptr, usize),
    pub len: usize,
}

impl Bytes {
    pub fn unfilled(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), allocation: gpu.allocate(len)?, len })
    }

    pub fn pointer(&self) -> *mut c_void {
        self.allocation.0 as *mut c_void
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        self.gpu.recycle(self.allocation);
    }
}

/// Floats on a GPU, as f32 or as bf16.
#[derive(Debug)]
pub struct Array {
    pub(super) bytes: Bytes,
    pub(super) len: usize,
    element: Element,
}

/// How an array stores each float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    Bf16,
}

impl Element {
    pub fn of(precision: Precision) -> Self {
        match precision {
            Precision::F32 | Precision::Tf32 => Self::F32,
            Precision::Bf16 => Self::Bf16,
        }
    }

    pub(super) fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 => 2,
        }
    }
}

impl Array {
    pub(super) fn unfilled(gpu: &Arc<Gpu>, len: usize, element: Element) -> Result<Self> {
        Ok(Self { bytes: Bytes::unfilled(gpu, len * element.bytes())?, len, element })
    }

    pub(super) fn zeros(gpu: &Arc<Gpu>, len: usize, element: Element) -> Result<Self> {
        let array = Self::unfilled(gpu, len, element)?;
        gpu.bind()?;
        // SAFETY: the allocation has this many bytes.
        #[expect(unsafe_code)]
        unsafe { driver::memset_d8_sync(array.bytes.allocation.0, 0, array.bytes.len) }
            .map_err(failed("clearing GPU memory"))?;
        Ok(array)
    }

    pub fn upload(gpu: &Arc<Gpu>, values: &[f32], element: Element) -> Result<Self> {
        let array = Self::unfilled(gpu, values.len(), element)?;
        gpu.bind()?;
        let address = array.bytes.allocation.0;
        // SAFETY: the allocation holds as many elements of the type that is copied.
        #[expect(unsafe_code)]
        let copied = unsafe {
            match element {
                Element::Bf16 => driver::memcpy_htod_sync(
                    address,
                    &values.iter().copied().map(bf16::from_f32).collect::<Vec<_>>(),
                ),
                Element::F32 => driver::memcpy_htod_sync(address, values),
            }
        };
        copied.map(|()| array).map_err(failed("copying to the GPU"))
    }

    /// Waits for the work that fills the array, and copies it to `values`.
    pub fn download(&self, values: &mut [f32]) -> Result<()> {
        assert_eq!(values.len(), self.len);
        self.bytes.gpu.bind()?;
        let (address, failed) = (self.bytes.allocation.0, failed("copying from the GPU"));
        match self.element {
            Element::F32 => {
                // SAFETY: as in `upload`.
                #[expect(unsafe_code)]
                unsafe { driver::memcpy_dtoh_sync(values, address) }.map_err(failed)?;
            }
            Element::Bf16 => {
                let mut narrow = vec![bf16::ZERO; self.len];
                // SAFETY: as in `upload`.
                #[expect(unsafe_code)]
                unsafe { driver::memcpy_dtoh_sync(&mut narrow, address) }.map_err(failed)?;
                narrow.convert_to_f32_slice(values);
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_on(&self, gpu: &Arc<Gpu>, element: Element) -> bool {
        Arc::ptr_eq(&self.bytes.gpu, gpu) && self.element == element
    }
}
