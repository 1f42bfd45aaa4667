//! Warnings, for calls that must go on working although they are probably mistakes.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

/// Prints a line on standard error. If that is closed, the work goes on.
pub fn warn(message: impl Display) {
    let line = format!("packrnn: warning: {message}\n");
    std::io::stderr().write_all(line.as_bytes()).ok();
}

/// A warning that a process gives only the first time that it applies.
pub struct WarnOnce(AtomicBool);

impl WarnOnce {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn warn(&self, message: impl Display) {
        if !self.0.swap(true, Ordering::Relaxed) {
            warn(message);
        }
    }
}
