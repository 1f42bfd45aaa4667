//! The training loop that both models use.

mod checkpoint;
mod epochs;
mod log;
mod recipe;
mod run;
mod soundness;
mod state;
mod step;
mod task;

pub use recipe::{Decay, Recipe};
pub use run::{Event, Run, Start, Summary};

pub(super) use epochs::train;
pub(super) use task::{Pass, SAMPLE_TOKENS, Task, Validation};
