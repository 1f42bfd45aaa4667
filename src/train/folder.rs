//! A folder whose files change all at once.
//!
//! New files are written and synced in `.staging`, which is then renamed `.commit`: that rename is
//! the moment of change. The files then move up one by one. Readers look in `.commit` first, and the
//! next writer finishes the moves of one that was killed.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::files::sync_folder;
use crate::warn::warn;
use crate::{Error, Result, Weights};

const STAGING: &str = ".staging";
const COMMIT: &str = ".commit";

pub enum Content {
    Text(String),
    Weights(Weights),
}

pub fn has(folder: &Path, name: &str) -> bool {
    folder.join(COMMIT).join(name).exists() || folder.join(name).exists()
}

/// The bytes of the newest committed version of a file.
pub fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let path = folder.join(name);
    fs::read(folder.join(COMMIT).join(name)).or_else(|_| fs::read(&path)).map_err(Error::io(&path))
}

/// A folder that this process alone writes to. The system drops the lock when the process ends.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(Error::io(path))?;
        let name = path.join(".lock");
        // Windows cannot lock a file that is open only for appending.
        let lock = File::options().create(true).write(true).truncate(false).open(&name);
        let lock = lock.map_err(Error::io(&name))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let expected = "a folder of this run's own";
                return Err(Error::invalid(path.display(), expected, "another run using it"));
            }
            Err(TryLockError::Error(cause)) => warn(format_args!(
                "{} cannot be locked ({cause}), so nothing keeps a second run out of it",
                path.display()
            )),
        }
        let folder = Self { path: path.to_owned(), _lock: lock };
        folder.settle().map(|()| folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces all of `files` or none. It refuses a NaN, since the folder would not open again.
    pub fn commit(&self, files: &[(&str, Content)]) -> Result<()> {
        for (_, content) in files {
            if let Content::Weights(weights) = content
                && let Some(name) = weights.first_with_nan()?
            {
                return Err(Error::invalid(name, "numbers to save", "NaN"));
            }
        }
        self.settle()?;
        let staging = self.path.join(STAGING);
        let stage = || {
            fs::create_dir(&staging).map_err(Error::io(&staging))?;
            for (name, content) in files {
                match content {
                    Content::Text(text) => {
                        crate::files::write_atomically(&staging.join(name), |file| {
                            file.write_all(text.as_bytes())
                        })?
                    }
                    Content::Weights(weights) => weights.write(staging.join(name))?,
                }
            }
            fs::rename(&staging, self.path.join(COMMIT)).map_err(Error::io(&staging))?;
            sync_folder(&self.path);
            Ok(())
        };
        // After a failure, settling frees the space that the staged files took.
        stage().and(self.settle())
    }

    /// Drops an unfinished change, and finishes a committed one.
    fn settle(&self) -> Result<()> {
        let absent_is_fine = |result: std::io::Result<()>| {
            result.or_else(
                |cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) },
            )
        };
        let (staging, commit) = (self.path.join(STAGING), self.path.join(COMMIT));
        absent_is_fine(fs::remove_dir_all(&staging)).map_err(Error::io(&staging))?;
        if !commit.exists() {
            return Ok(());
        }
        let entries = fs::read_dir(&commit).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        for entry in entries.map_err(Error::io(&commit))? {
            fs::rename(entry.path(), self.path.join(entry.file_name()))
                .map_err(Error::io(&entry.path()))?;
        }
        sync_folder(&self.path);
        fs::remove_dir(&commit).map_err(Error::io(&commit))
    }
}
