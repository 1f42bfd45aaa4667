//! Parameters, their gradients, and the named walk over a model's parameters.

mod gradients;
mod init;
mod module;
mod parameter;

pub use gradients::Gradients;
pub use module::{Module, Unmatched};
pub use parameter::Param;

pub use crate::ops::RowGradient;
pub use crate::recorded::Recorded;
pub use crate::weights::Weights;

pub(crate) use module::{distinct_params, keep_only_int8};
pub(crate) use parameter::{Handle, fresh_id};
