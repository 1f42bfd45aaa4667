//! The training loop that both models use.

mod checkpoint;
mod epochs;
mod events;
mod kept;
mod log;
mod recipe;
mod run;
mod schedule;
mod settings;
mod soundness;
mod state;
mod step;
mod task;
#[cfg_attr(not(feature = "tensorboard"), path = "no_tensorboard.rs")]
mod tensorboard;
mod validation;

pub use events::{Event, Sample, Summary};
pub use recipe::{Decay, Metric, Recipe};
pub use run::{Run, Start};

pub(super) use epochs::train;
pub(super) use task::{Pass, SAMPLE_TOKENS, Task, TaskSettings, Validation};
