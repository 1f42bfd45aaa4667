//! Times a recurrent network in candle, burn or rten: reads one job as JSON, and prints seconds.
//!
//! None of them uses lengths, so each gets padded batches and its reverse direction reads padding.

#[path = "../../measure/clock.rs"]
mod clock;
mod in_burn;
mod in_candle;
mod in_rten;

use anyhow::{Result, bail};
use serde::Deserialize;

#[derive(Deserialize)]
struct Job {
    library: String,
    cell: String,
    inputs: usize,
    hidden: usize,
    layers: usize,
    bidirectional: bool,
    train: bool,
    /// The steps and the sequences of each padded batch.
    batches: Vec<[usize; 2]>,
    /// The network as an ONNX file.
    onnx: std::path::PathBuf,
}

impl Job {
    fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    fn inputs_of(&self, layer: usize) -> usize {
        if layer == 0 { self.inputs } else { self.directions() * self.hidden }
    }
}

fn main() -> Result<()> {
    let job: Job = serde_json::from_reader(std::io::stdin().lock())?;
    let seconds = match job.library.as_str() {
        "burn" => in_burn::seconds(&job),
        "candle" => in_candle::seconds(&job),
        "rten" => in_rten::seconds(&job),
        other => bail!("no library {other}"),
    }?;
    println!("{seconds}");
    Ok(())
}
