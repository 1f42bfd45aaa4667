//! Named tensors, and the files that hold them.

mod named;
mod pytorch;
mod read;
mod safetensors;

pub use named::Weights;
