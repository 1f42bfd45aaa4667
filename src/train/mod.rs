//! What a training loop needs: optimisers, schedules, checkpoints and data parallelism.
//!
//! ```
//! use packrnn::{Linear, Loss, Optimizer, Rng, Tape, ndarray::array, train::Schedule};
//!
//! let mut model = Linear::new(1, 1, &mut Rng::new(1))?;
//! let (mut optimizer, schedule) = (Optimizer::adam(0.1), Schedule::cosine(200, 0.0).warm_up(10));
//! for step in 0..200 {
//!     let tape = Tape::recording();
//!     let y = tape.linear(&model, &array![[1.0], [2.0]])?;
//!     let loss = tape.squared_error(&y, &array![[3.0], [5.0]], Loss::Mean)?;
//!     let mut gradients = tape.backward(&loss)?;
//!     gradients.clip_norm(1.0)?;
//!     optimizer.set_rate_factor(schedule.factor(step));
//!     optimizer.step(&mut model, &gradients)?;
//! }
//! assert!((model.weight().value().item()? - 2.0).abs() < 0.1);
//! # Ok::<(), packrnn::Error>(())
//! ```

mod average;
mod checkpoints;
mod cluster;
mod exchange;
pub(crate) mod folder;
pub(crate) mod likelihood;
mod optimizer;
mod owners;
mod place;
mod schedule;
pub(crate) mod schema;
mod update;
#[cfg_attr(not(feature = "mpi"), path = "no_world.rs")]
mod world;

pub use average::WeightAverage;
pub use checkpoints::Checkpoints;
pub use cluster::Cluster;
pub use optimizer::{Optimizer, ParamGroup};
pub use schedule::{Plateau, Schedule};
pub use update::Algorithm;
