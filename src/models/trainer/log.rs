//! A run's log of events, kept in step with its checkpoint.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

pub(super) struct Log {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    /// The file is an earlier run's until this one first saves, so the lines wait here.
    Held(String),
    Open(File),
}

impl Log {
    pub fn held(path: PathBuf) -> Self {
        Self { path, sink: Sink::Held(String::new()) }
    }

    /// Opens the file, and cuts it back to its whole lines within `len` bytes, the length that it
    /// had at the checkpoint. Sets `len` to what is left.
    pub fn open(path: PathBuf, len: &mut u64) -> Result<Self> {
        *len = cut_back(&path, *len).map_err(Error::io(&path))?;
        Ok(Self { sink: appending(&path)?, path })
    }

    /// The lines that the next save must write, in place of the earlier run's.
    pub fn held_lines(&self) -> Option<&str> {
        match &self.sink {
            Sink::Held(lines) => Some(lines),
            Sink::Open(_) => None,
        }
    }

    /// After a save, the file is this run's.
    pub fn note_save(&mut self) -> Result<()> {
        if let Sink::Held(_) = self.sink {
            self.sink = appending(&self.path)?;
        }
        Ok(())
    }

    pub fn write(&mut self, line: &str) -> Result<()> {
        match &mut self.sink {
            Sink::Held(lines) => lines.push_str(line),
            Sink::Open(file) => file.write_all(line.as_bytes()).map_err(Error::io(&self.path))?,
        }
        Ok(())
    }
}

fn appending(path: &Path) -> Result<Sink> {
    File::options().append(true).open(path).map(Sink::Open).map_err(Error::io(path))
}

fn cut_back(path: &Path, len: u64) -> std::io::Result<u64> {
    // Windows cannot cut a file that is open only for appending.
    let file = File::options().create(true).write(true).truncate(false).open(path)?;
    let mut bytes = fs::read(path)?;
    bytes.truncate(usize::try_from(len).unwrap_or(usize::MAX));
    let whole_lines = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at as u64 + 1);
    file.set_len(whole_lines)?;
    Ok(whole_lines)
}
