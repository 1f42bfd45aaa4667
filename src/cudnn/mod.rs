//! The binding to cuDNN 9's recurrent layers.
//!
//! Everything runs on CUDA's default stream, so work happens in the order that it is issued. That
//! is why a buffer can go back to the pool while a kernel that uses it is still queued.
//!
//! Only `device`, `storage`, `tensor` and `ops` may import it.

mod cache;
mod descriptors;
mod gpu;
mod libraries;
mod memory;
mod network;
mod passes;
mod shape;

pub use cache::NetworkCache;
pub use gpu::Gpu;
pub use memory::{Array, Element};
pub use network::{HostParameter, Network};
pub use passes::{Pass, PassGradients, PassOutputs, States, Trace};
pub use shape::Shape;
