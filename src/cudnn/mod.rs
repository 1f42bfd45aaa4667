//! The binding to cuDNN 9's recurrent layers.
//!
//! Everything runs on CUDA's default stream, so work happens in the order that it is issued. That
//! is why a buffer can go back to the pool while a kernel that uses it is still queued.
#![allow(unsafe_code)]

mod descriptors;
mod gpu;
mod libraries;
mod memory;
mod network;
mod passes;

pub use gpu::Gpu;
pub use memory::Array;
pub use network::{Network, Part, Shape};
pub use passes::{Pass, States, Trace};
