//! The time loop on our own kernels, for single steps and for what cuDNN lacks.
//!
//! It follows a cell's declaration as the CPU's loop does. Each phase of each step is a product on
//! cuBLAS and then one kernel.

mod backward;
mod direction;
mod forward;

pub use backward::{Backward, add_input_gradient, backward, terms};
pub use direction::{Direction, Handover};
pub use forward::{Forward, Saved, forward};
