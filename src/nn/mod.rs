//! The layers around the recurrent ones, and the losses.

mod cross_entropy;
mod dropout;
mod layer_norm;
mod linear;
mod loss;
mod output_loss;
pub(crate) mod search;

pub use cross_entropy::CrossEntropy;
pub use dropout::Dropout;
pub use layer_norm::LayerNorm;
pub use linear::{Linear, LinearRecord, LinearRef};
pub use loss::Loss;
pub use output_loss::LinearLossRecord;

pub(crate) use cross_entropy::Targets;
pub(crate) use loss::Total;
