//! Runs the scheduler's own source under loom, which tries the orders in which threads can act and
//! the stale values that they may read. It fails on a data race, a deadlock or a failed assertion.
#![cfg(test)]

#[path = "../../../src/cpu/threads/claims.rs"]
mod claims;
#[path = "../../../src/cpu/threads/team.rs"]
mod team;

mod models;

/// Stands in for the scheduler's `sync.rs`.
mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
    pub use loom::sync::{Arc, Condvar, Mutex};

    pub const PATIENCE: usize = 1;

    pub fn pause(_polls: usize) {
        loom::thread::yield_now();
    }

    /// Looks once, so that both answers are tried.
    pub fn wait_awake(is_done: impl Fn() -> bool) -> bool {
        is_done()
    }
}
