//! Ctrl-C, SIGTERM and SIGHUP.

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
        for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up()) {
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

/// SIGHUP, unless this program was started with it ignored, as `nohup` does. A child inherits that,
/// so a shell that sends itself the signal shows it.
#[cfg(unix)]
fn hang_up() -> Option<i32> {
    use signal_hook::consts::SIGHUP;
    use std::os::unix::process::ExitStatusExt;

    let shell = std::process::Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).status();
    shell.ok()?.signal().filter(|&signal| signal == SIGHUP)
}

#[cfg(not(unix))]
fn hang_up() -> Option<i32> {
    None
}
