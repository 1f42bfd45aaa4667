//! Recurrent layers, over a whole pack or by single steps.
//!
//! N counts tokens, B sequences, D directions and H hidden units, and P is the width of one
//! direction's output. States are in the caller's order of sequences, with the directions side by side.

mod call;
mod dispatch;
mod group;
mod on_cpu;
mod on_cudnn;
mod on_gpu;
mod parameters;
mod pool;
mod stream;

pub use call::{Call, InputGradients, LayerState, OutputGradients, Outputs, PackOrder};
pub use dispatch::{Record, forward};
pub use group::Chunk;
pub use on_cpu::suits_pipeline;
pub use pool::StatePool;
pub use stream::{Stream, StreamLayer};
