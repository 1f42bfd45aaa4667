//! Memory on a GPU.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::result as driver;
use cudarc::driver::sys::CUdeviceptr;
use half::bf16;
use half::slice::HalfFloatSliceExt;

use super::gpu::{Gpu, failed};
use crate::Result;
use crate::kernels::Buffer;

/// Bytes from the GPU's pool.
#[derive(Debug)]
pub(super) struct Bytes {
    gpu: Arc<Gpu>,
    allocation: (CUdeviceptr, usize),
    pub len: usize,
}

impl Bytes {
    pub fn stale(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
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
    bf16: bool,
}

pub(super) fn element_size(bf16: bool) -> usize {
    if bf16 { 2 } else { 4 }
}

impl Array {
    pub(super) fn stale(gpu: &Arc<Gpu>, len: usize, bf16: bool) -> Result<Self> {
        Ok(Self { bytes: Bytes::stale(gpu, len * element_size(bf16))?, len, bf16 })
    }

    pub(super) fn zeros(gpu: &Arc<Gpu>, len: usize, bf16: bool) -> Result<Self> {
        let array = Self::stale(gpu, len, bf16)?;
        gpu.bind()?;
        // SAFETY: the allocation has this many bytes.
        unsafe { driver::memset_d8_sync(array.bytes.allocation.0, 0, array.bytes.len) }
            .map_err(failed("clearing GPU memory"))?;
        Ok(array)
    }

    pub fn upload(gpu: &Arc<Gpu>, values: &[f32], bf16: bool) -> Result<Self> {
        let array = Self::stale(gpu, values.len(), bf16)?;
        gpu.bind()?;
        let address = array.bytes.allocation.0;
        // SAFETY: the allocation holds as many elements of the type that is copied.
        let copied = unsafe {
            match bf16 {
                true => driver::memcpy_htod_sync(
                    address,
                    &values.iter().copied().map(bf16::from_f32).collect::<Vec<_>>(),
                ),
                false => driver::memcpy_htod_sync(address, values),
            }
        };
        copied.map(|()| array).map_err(failed("copying to the GPU"))
    }

    pub fn download(&self) -> Result<Buffer> {
        self.bytes.gpu.bind()?;
        let (mut values, address) = (Buffer::stale(self.len), self.bytes.allocation.0);
        let mut narrow = vec![bf16::ZERO; if self.bf16 { self.len } else { 0 }];
        // SAFETY: as in `upload`. The copy waits for the work that fills the array.
        let copied = unsafe {
            match self.bf16 {
                true => driver::memcpy_dtoh_sync(&mut narrow, address)
                    .map(|()| narrow.convert_to_f32_slice(&mut values)),
                false => driver::memcpy_dtoh_sync(&mut values, address),
            }
        };
        copied.map(|()| values).map_err(failed("copying from the GPU"))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_on(&self, gpu: &Arc<Gpu>, bf16: bool) -> bool {
        Arc::ptr_eq(&self.bytes.gpu, gpu) && self.bf16 == bf16
    }
}
