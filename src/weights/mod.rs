//! Named tensors, and the files that hold them.

mod named;
#[cfg_attr(not(feature = "pytorch"), path = "no_pytorch.rs")]
mod pytorch;
mod read;
mod safetensors;

pub use named::Weights;
