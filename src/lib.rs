//! Fast LSTM, GRU and Elman layers for batches of sequences of unequal length. They give PyTorch's
//! numbers, and do no work on padding.
//!
//! | To | Start from |
//! | --- | --- |
//! | Turn a padded batch and its lengths into a pack, and back | [`pack_padded`], [`PackedSequence`], [`pad_packed`] |
//! | Run layers | [`Embedding`], [`Rnn`], [`Linear`], [`Conv1d`], [`Crf`], [`Ctc`] |
//! | Train a model of your own | [`Tape`], [`Optimizer`], [`impl_module!`] |
//! | Save weights, or load PyTorch's | [`Module`], [`Weights`] |
//! | Use a GPU, bf16 or int8 | [`Device`] |
//! | Serve many live streams | [`serve`] |
//! | Train a language model or a translator | [`models`], [`text`] |
//!
//! The manual is in the crate's `docs` folder, and starts with `tutorial.md`.
//!
//! # Shapes
//!
//! These pages write shapes with the following letters.
//!
//! | Letter | Counts |
//! | --- | --- |
//! | B | The sequences in a batch |
//! | T | The steps of a padded batch |
//! | N | The tokens of all the sequences together, without padding |
//! | I, H | A recurrent layer's inputs, and its hidden units |
//! | P | The width of its output in one direction. It is H, unless the layer has a projection |
//! | L, D, G | Layers, directions, and a cell's gates |
//! | E | The width of an embedding |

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
    #[doc = include_str!("../README.md")]
    mod readme {}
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
