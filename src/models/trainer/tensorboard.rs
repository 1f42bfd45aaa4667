//! The log's numbers, as an event file for TensorBoard.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use syntaxdot_summary::SummaryWriter;

use super::events::{Event, now};
use crate::{Error, Result};

/// TensorBoard reads the files that start so. The ending tells ours from other programs'.
const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".packrnn";

pub(super) struct EventFile {
    path: PathBuf,
    writer: SummaryWriter<File>,
}

impl EventFile {
    /// Starts a file with the events of `log`. It replaces any earlier one, which may hold steps that
    /// were lost in a kill, or be another run's.
    pub fn create(folder: &Path, log: &[u8]) -> Result<Self> {
        remove_earlier(folder).map_err(Error::io(folder))?;
        let path = folder.join(format!("{PREFIX}{:.3}{SUFFIX}", now()));
        let writer = File::create(&path).and_then(SummaryWriter::new).map_err(Error::io(&path))?;
        let mut file = Self { path, writer };
        for line in log.split(|&byte| byte == b'\n') {
            if let Ok(event) = serde_json::from_slice(line) {
                file.write(&event)?;
            }
        }
        Ok(file)
    }

    pub fn write(&mut self, event: &Event) -> Result<()> {
        match *event {
            Event::Note { .. } => Ok(()),
            Event::Step { step, loss, rate, gradient_norm, tokens_per_second, .. } => {
                self.scalar("train/loss", step, Some(loss))?;
                self.scalar("train/rate", step, Some(rate.into()))?;
                self.scalar("train/gradient_norm", step, Some(gradient_norm.into()))?;
                self.scalar("train/tokens_per_second", step, Some(tokens_per_second))
            }
            Event::Validation { step, loss, bleu, chrf, .. } => {
                self.scalar("valid/loss", step, Some(loss))?;
                self.scalar("valid/perplexity", step, Some(loss.exp()))?;
                self.scalar("valid/bleu", step, bleu)?;
                self.scalar("valid/chrf", step, chrf)
            }
        }
    }

    fn scalar(&mut self, tag: &str, step: usize, value: Option<f64>) -> Result<()> {
        let Some(value) = value else { return Ok(()) };
        self.writer.write_scalar(tag, step as i64, value as f32).map_err(Error::io(&self.path))
    }
}

fn remove_earlier(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if name.to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX)) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}
