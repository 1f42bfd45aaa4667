//! Recurrent layers in ONNX files. It needs the feature `onnx`.
//!
//! Only a file's `LSTM`, `GRU` and `RNN` nodes are read: this is no runtime for the rest of a graph.
//!
//! ```
//! use packrnn::{Cell, Module, Rng, Rnn, onnx};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("gru.onnx");
//! let gru = Rnn::builder(Cell::Gru, 4, 8).num_layers(2).build(&mut Rng::new(1))?;
//! onnx::write(&gru, &path)?;
//! assert_eq!(onnx::layer_names(&path)?, ["layer0", "layer1"]);
//! assert_eq!(onnx::read(&path, &["layer0", "layer1"])?.weights(), gru.weights());
//! # Ok::<(), packrnn::Error>(())
//! ```

mod builder;
mod chain;
mod constants;
mod export;
mod graph;
mod import;
mod layer;
mod operator;
mod origins;
mod proto;
mod tensors;

pub use export::{write, write_with_state};
pub use import::{layer_names, read};
