//! Timing, the same for packrnn and for its Rust peers.

use std::time::Instant;

use anyhow::{Error, Result};

/// The median of the seconds that `measure` gives, over at least half a second and after one call
/// to warm up. Three calls are the fewest, unless they would take over two seconds.
pub fn median(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    measure()?;
    let (started, mut seconds) = (Instant::now(), Vec::new());
    while started.elapsed().as_secs_f64() < if seconds.len() < 3 { 2.0 } else { 0.5 } {
        seconds.push(measure()?);
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}

pub fn once<T, E: Into<Error>>(call: impl FnOnce() -> Result<T, E>) -> Result<f64> {
    let start = Instant::now();
    std::hint::black_box(call().map_err(Into::into)?);
    Ok(start.elapsed().as_secs_f64())
}

/// The [`median`] seconds of a call.
pub fn time<T, E: Into<Error>>(mut call: impl FnMut() -> Result<T, E>) -> Result<f64> {
    median(|| once(&mut call))
}
