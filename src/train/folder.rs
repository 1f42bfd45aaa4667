//! A folder whose files change all at once.
//!
//! New files are written and synced in `.staging`, which is then renamed `.commit`: that rename is
//! the moment of change. The files then move up one by one. Readers look in `.commit` first, and the
//! next writer finishes the moves of one that was killed. An empty folder in `.commit` stands for
//! something that is to be removed.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::files::{sync_folder, write_atomically};
use crate::warn::warn;
use crate::{Error, Result, Weights};

const STAGING: &str = ".staging";
const COMMIT: &str = ".commit";

pub enum Content {
    Text(String),
    Weights(Weights),
    Folder(Vec<(&'static str, Content)>),
    /// Whatever has this name is removed.
    Removed,
}

impl Content {
    /// It refuses a NaN, since the folder would not open again.
    fn write(&self, path: &Path) -> Result<()> {
        match self {
            Self::Text(text) => write_atomically(path, |file| file.write_all(text.as_bytes())),
            Self::Weights(weights) => match weights.first_with_nan()? {
                Some(name) => Err(Error::invalid(name, "numbers to save", "NaN")),
                None => weights.write(path),
            },
            Self::Folder(files) => write_folder(path, files),
            Self::Removed => fs::create_dir(path).map_err(Error::io(path)),
        }
    }
}

fn write_folder(path: &Path, files: &[(impl AsRef<Path>, Content)]) -> Result<()> {
    fs::create_dir(path).map_err(Error::io(path))?;
    files.iter().try_for_each(|(name, content)| content.write(&path.join(name)))
}

/// Where the newest committed version of a file or a folder is, if there is one.
pub fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let places = [folder.join(COMMIT).join(name), folder.join(name)];
    places.into_iter().find(|path| path.exists()).filter(|path| !is_empty_folder(path))
}

pub fn has(folder: &Path, name: &str) -> bool {
    find(folder, name).is_some()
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

    /// Replaces all of `files` or none.
    pub fn commit(&self, files: &[(impl AsRef<Path>, Content)]) -> Result<()> {
        self.settle()?;
        let staging = self.path.join(STAGING);
        let stage = || {
            write_folder(&staging, files)?;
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
            let place = self.path.join(entry.file_name());
            move_into_place(&entry.path(), &place).map_err(Error::io(&place))?;
        }
        sync_folder(&self.path);
        fs::remove_dir(&commit).map_err(Error::io(&commit))
    }
}

/// It can be repeated after a kill at any point.
fn move_into_place(committed: &Path, place: &Path) -> std::io::Result<()> {
    // A rename replaces only a file by a file.
    if committed.is_dir() && place.is_dir() {
        fs::remove_dir_all(place)?;
    } else if committed.is_dir() && place.exists() {
        fs::remove_file(place)?;
    }
    if is_empty_folder(committed) {
        fs::remove_dir(committed)
    } else {
        fs::rename(committed, place)
    }
}

fn is_empty_folder(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}
