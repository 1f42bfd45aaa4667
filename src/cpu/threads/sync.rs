//! What the protocol takes from the system. `tests/loom` puts loom's models in this file's place.

use std::time::{Duration, Instant};

pub use std::sync::atomic::{AtomicBool, AtomicUsize};
pub use std::sync::{Arc, Condvar, Mutex};

/// Polls before a waiting thread looks for parts that their owners have not claimed.
pub const PATIENCE: usize = 100;
/// Polls before a waiting thread starts to yield its core.
const SPINS: usize = 2000;
/// How long a thread waits before it may sleep. It is many times what waking the thread costs.
const AWAKE: Duration = Duration::from_millis(1);

/// Lets a moment pass after poll number `polls`.
#[inline]
pub fn pause(polls: usize) {
    if polls < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
}

/// Polls `is_done` for a short while without sleeping, and returns its last answer.
pub fn wait_awake(is_done: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() > AWAKE {
            return false;
        }
        std::thread::yield_now();
    }
    true
}
