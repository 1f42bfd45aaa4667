//! A run's log of events, kept in step with its checkpoint.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::events::Event;
use super::tensorboard::EventFile;
use crate::{Error, Result};

pub(super) const LOG: &str = "log.jsonl";

pub(super) struct Log {
    folder: PathBuf,
    sink: Sink,
}

enum Sink {
    /// The files are an earlier run's until this one first saves, so the lines wait here.
    Held(String),
    Open(File, EventFile),
}

impl Log {
    pub fn held(folder: &Path) -> Self {
        Self { folder: folder.into(), sink: Sink::Held(String::new()) }
    }

    /// Opens the file, and cuts it back to its whole lines within `len` bytes, the length that it
    /// had at the checkpoint. Sets `len` to what is left.
    pub fn open(folder: &Path, len: &mut u64) -> Result<Self> {
        let path = folder.join(LOG);
        let lines = cut_back(&path, *len).map_err(Error::io(&path))?;
        *len = lines.len() as u64;
        Ok(Self { folder: folder.into(), sink: appending(folder, &lines)? })
    }

    /// The lines that the next save must write, in place of the earlier run's.
    pub fn held_lines(&self) -> Option<&str> {
        match &self.sink {
            Sink::Held(lines) => Some(lines),
            Sink::Open(..) => None,
        }
    }

    /// After a save, the files are this run's.
    pub fn note_save(&mut self) -> Result<()> {
        if let Sink::Held(lines) = &self.sink {
            self.sink = appending(&self.folder, lines.as_bytes())?;
        }
        Ok(())
    }

    /// Returns the bytes that the log has grown by.
    pub fn write(&mut self, event: &Event) -> Result<u64> {
        let path = self.folder.join(LOG);
        let line =
            serde_json::to_string(event).map_err(|error| Error::format(&path, error))? + "\n";
        match &mut self.sink {
            Sink::Held(lines) => lines.push_str(&line),
            Sink::Open(file, events) => {
                file.write_all(line.as_bytes()).map_err(Error::io(&path))?;
                events.write(event)?;
            }
        }
        Ok(line.len() as u64)
    }
}

/// Goes on from a log that holds `lines`.
fn appending(folder: &Path, lines: &[u8]) -> Result<Sink> {
    let path = folder.join(LOG);
    let file = File::options().append(true).open(&path).map_err(Error::io(&path))?;
    Ok(Sink::Open(file, EventFile::create(folder, lines)?))
}

/// Returns what is left.
fn cut_back(path: &Path, len: u64) -> std::io::Result<Vec<u8>> {
    // Windows cannot cut a file that is open only for appending.
    let file = File::options().create(true).write(true).truncate(false).open(path)?;
    let mut bytes = fs::read(path)?;
    bytes.truncate(usize::try_from(len).unwrap_or(usize::MAX));
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1));
    file.set_len(bytes.len() as u64)?;
    Ok(bytes)
}
