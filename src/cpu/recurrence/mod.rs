//! One direction of one recurrent layer: the time loop that all cells use.
//!
//! N counts tokens, B sequences, H hidden units and G gates, and P is the width of the output. A
//! token's rows are in packed order, and a state's rows are in the order of falling length.
//!
//! A *step* is numbered in the order of the forward pass, so the reverse direction's step 0 is the
//! last in time. Each step runs its cell's *phases*. Threads work through them in *rounds*, and in a
//! round each has a *task*: some of the sequences, and some of the columns.

mod backward;
mod backward_row;
mod cells;
mod direction;
mod forward;
mod forward_row;
mod forward_step;
mod gradients;
mod pipeline;
mod repeats;
mod schedule;
mod steps;

#[cfg(test)]
mod tests;

pub use backward::{Backward, backward};
pub use direction::Direction;
pub use forward::{Forward, Workspace, forward};
pub use gradients::{Term, add_input_gradient, for_each_term};
pub use pipeline::{Layer, pipeline, suits_pipeline};
pub use steps::{History, Steps};
