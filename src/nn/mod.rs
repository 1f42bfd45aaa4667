//! The layers around the recurrent ones, and the losses.

mod conv;
mod convolution;
pub(crate) mod crf;
mod cross_entropy;
mod ctc;
mod dropout;
mod layer_norm;
mod linear;
mod loss;
mod output_loss;
mod paths;
pub(crate) mod search;

pub use conv::Conv1d;
pub use crf::Crf;
pub use cross_entropy::CrossEntropy;
pub use ctc::Ctc;
pub use dropout::Dropout;
pub use layer_norm::LayerNorm;
pub use linear::{Linear, LinearRecord, LinearRef};
pub use loss::Loss;
pub use output_loss::LinearLossRecord;

pub use crate::primitives::Transcript;

pub(crate) use cross_entropy::Targets;
pub(crate) use loss::Total;
