//! Where a tensor's elements are.

#[cfg(feature = "cuda-unpinned")]
mod on_gpu;

#[cfg(feature = "cuda-unpinned")]
pub use on_gpu::{OnGpu, Piece};

use crate::Result;
use crate::cpu::memory::Buffer;

pub enum Storage {
    Host(Buffer),
    #[cfg(feature = "cuda-unpinned")]
    Gpu(OnGpu),
}

impl Storage {
    /// The elements on the host. From a GPU they are downloaded once.
    #[inline]
    pub fn values(&self) -> Result<&[f32]> {
        match self {
            Self::Host(values) => Ok(values),
            #[cfg(feature = "cuda-unpinned")]
            Self::Gpu(floats) => floats.download(),
        }
    }

    /// The elements, to change. They then lie on the host alone.
    #[inline]
    pub fn values_mut(&mut self) -> Result<&mut [f32]> {
        #[cfg(feature = "cuda-unpinned")]
        if let Self::Gpu(floats) = self {
            *self = Self::Host(floats.take_download()?);
        }
        match self {
            Self::Host(values) => Ok(values),
            #[cfg(feature = "cuda-unpinned")]
            Self::Gpu(_) => unreachable!("they were moved above"),
        }
    }
}
