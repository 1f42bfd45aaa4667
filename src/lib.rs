#![doc = include_str!("../README.md")]

pub mod autograd;
pub mod embedding;
pub mod models;
pub mod nn;
pub mod packed;
pub mod param;
pub mod rnn;
pub mod text;
pub mod train;

#[cfg(feature = "cuda-unpinned")]
mod cudnn;
mod device;
mod error;
mod files;
mod kernels;
mod precision;
mod rng;
mod shape;
mod storage;
mod tensor;

pub use ndarray;

pub use autograd::{Attention, Tape, Var};
pub use device::Device;
pub use embedding::{Bags, Embedding, EmbeddingBag};
pub use error::{Error, Result};
pub use kernels::{instruction_set, release_buffers};
pub use nn::{CrossEntropy, Dropout, LayerNorm, Linear, LinearRef, Loss};
pub use packed::{
    CattedSequence, Groups, Layout, Offsets, PackedSequence, Packing, Padding, Ragged, Reduction,
    cat_padded, pack_padded, pad_packed,
};
pub use param::{Gradients, Module, Param, Recorded, RowGradient, Weights};
pub use precision::Precision;
pub use rng::Rng;
pub use rnn::{Cell, Rnn, State};
pub use tensor::Tensor;
pub use train::Optimizer;

/// The manual's code is compiled and run with the other examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/files.md")]
    mod files {}
    #[doc = include_str!("../docs/gpu.md")]
    mod gpu {}
    #[doc = include_str!("../docs/tape.md")]
    mod tape {}
}
