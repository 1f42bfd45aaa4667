//! What only `tests/stand-in` can show: counts of calls, a lack of memory, and machines with several
//! GPUs or odd libraries. These tests are ignored unless asked for, and need one test thread.

mod memory;
#[cfg(feature = "cli")]
mod program;
#[cfg(all(feature = "cli", feature = "mpi"))]
mod ranks;
mod traffic;
