//! Writing files so that a crash never leaves half of one.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::warn::WarnOnce;
use crate::{Error, Result};

/// Replaces the file at `path` by what `fill` writes, all at once, and syncs it to the disk.
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    // A file made this way gets the usual permissions, which a temporary file does not.
    let create = |path: &Path| File::create_new(path);
    let write = || {
        let mut file = tempfile::Builder::new().make_in(folder, create)?;
        fill(file.as_file_mut())?;
        match file.as_file().sync_all() {
            // Any other error means that the bytes did not reach the disk.
            Err(cause)
                if matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput) =>
            {
                warn_of_no_sync(path, &cause)
            }
            synced => synced?,
        }
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::io(path))?;
    sync_folder(folder);
    Ok(())
}

/// Makes a folder's renames and removals durable. Windows has no way to, and the file systems of
/// many clusters refuse.
pub fn sync_folder(folder: &Path) {
    if cfg!(unix)
        && let Err(cause) = File::open(folder).and_then(|folder| folder.sync_all())
    {
        warn_of_no_sync(folder, &cause);
    }
}

fn warn_of_no_sync(path: &Path, cause: &std::io::Error) {
    static WARNING: WarnOnce = WarnOnce::new();
    WARNING.warn(format_args!(
        "{} cannot be synced to the disk ({cause}), so a power cut may lose a save",
        path.display()
    ));
}

pub fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| Error::format(path, error))
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map_err(|error| Error::invalid("state", "JSON data", error))
}

/// `value` as it reads back from a file. Unlike `serde_json::to_value`, this leaves an f32 with the
/// digits that it was typed with.
pub fn to_json_value(value: &impl Serialize) -> Result<serde_json::Value> {
    parse_json("state".as_ref(), to_json(value)?.as_bytes())
}
