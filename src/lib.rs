#![doc = include_str!("../README.md")]

pub mod autograd;
#[doc(hidden)]
pub mod binding;
pub mod embedding;
pub mod models;
pub mod nn;
#[cfg(feature = "onnx")]
pub mod onnx;
pub mod packed;
pub mod param;
pub mod rnn;
pub mod serve;
pub mod text;
pub mod train;

mod cell;
mod cpu;
mod cuda;
mod cudnn;
mod device;
mod error;
mod files;
mod indices;
mod layer_shape;
mod mask;
mod ops;
mod parts;
mod precision;
mod primitives;
mod recorded;
mod rng;
mod shape;
mod storage;
mod tensor;
mod warn;
mod weights;

pub use ndarray;

pub use autograd::{Attention, Direction, Tape, Var};
pub use cpu::setup::instruction_set;
pub use device::{Device, release_buffers};
pub use embedding::{Bags, Embedding, EmbeddingBag};
pub use error::{Error, Result};
pub use nn::{Conv1d, Crf, CrossEntropy, Ctc, Dropout, LayerNorm, Linear, LinearRef, Loss};
pub use packed::{
    CattedSequence, Groups, Layout, Offsets, PackedSequence, Packing, Padding, Ragged, Reduction,
    Window, cat_padded, pack_padded, pad_packed,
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
    #[doc = include_str!("../docs/sequences.md")]
    mod sequences {}
    #[cfg(feature = "onnx")]
    #[doc = include_str!("../docs/serving.md")]
    mod serving {}
    #[doc = include_str!("../docs/tape.md")]
    mod tape {}
}
