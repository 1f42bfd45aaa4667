//! Ctrl-C and SIGTERM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Wrappers such as `timeout` deliver one request twice, which must not count as impatience.
const ECHO: Duration = Duration::from_secs(1);

/// While this lives, a signal asks for a save, and only a later one ends the program.
pub struct Signals {
    pub stop: Arc<AtomicBool>,
    fatal: Arc<AtomicBool>,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        let (stop, fatal) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, fatal.clone())?;
            flag::register(signal, stop.clone())?;
        }
        let (asked, armed) = (stop.clone(), fatal.clone());
        std::thread::Builder::new().spawn(move || {
            while !asked.load(Ordering::Relaxed) {
                std::thread::sleep(ECHO);
            }
            std::thread::sleep(ECHO);
            armed.store(true, Ordering::Relaxed);
        })?;
        Ok(Self { stop, fatal })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // A run that was asked to stop is about to end anyway.
        self.fatal.fetch_or(!self.stop.load(Ordering::Relaxed), Ordering::Relaxed);
    }
}
