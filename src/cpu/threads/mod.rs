//! The one scheduler for all work on the CPU.
//!
//! The calling thread always works too. It never waits for a worker that has not begun, and while it
//! waits for one that has, it runs nobody else's job. So it can finish alone when the workers are
//! busy, and it may hold a lock that they want.
//!
//! `team` and `claims` are the protocol, which `tests/loom` model-checks.

mod budget;
mod claims;
mod crew;
mod rayon_workers;
mod region;
mod sequences;
mod stopwatch;
mod sync;
mod team;

#[cfg(unix)]
mod fork;

pub use budget::{CHUNK, Threads};
pub use crew::Crew;
pub use region::{OpenRegion, in_region};
pub use sequences::Tokens;
pub use stopwatch::time_in_teams;
