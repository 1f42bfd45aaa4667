//! The GPU backend: NVIDIA's driver, cuBLAS, NCCL and our own kernels. Only `cudnn`, `device`,
//! `storage`, `tensor` and `ops` may import it.
//!
//! Each GPU has one stream, so its work happens in the order that it is issued. That is why memory can
//! go back to the pool while a kernel that uses it is still queued. The host waits only to
//! download, to free memory, and to upload when the staging memory is full.
//!
//! Callers have checked their shapes and indices, so a mismatch here is a bug.

#[macro_use]
mod binding;

pub mod api;
pub mod kernels;
pub mod recurrence;

mod array;
mod backlog;
mod collective;
mod gpu;
mod hardware;
mod launch;
mod libraries;
#[cfg_attr(not(all(feature = "cuda-unpinned", target_os = "linux")), path = "no_loader.rs")]
mod loader;
mod matrix;
mod pool;
mod products;
mod status;
mod survey;
mod transfer;
mod wheels;

pub use array::{Array, Element};
pub use backlog::Backlog;
pub use collective::{Collective, CollectiveId};
pub use gpu::{Gpu, lock, release_buffers};
pub use hardware::count;
pub use libraries::cudnn_has_bf16;
pub use matrix::Matrix;
pub use products::{Start, batched_product, product};
pub use survey::survey;
