//! In place of the loader, in a build that cannot use a GPU.

use std::path::{Path, PathBuf};

const REASON: &str = if cfg!(target_os = "linux") {
    "this build has no GPU support; build packrnn with the feature `cuda`"
} else {
    "a GPU needs Linux, and packrnn's feature `cuda`"
};

pub const UNAVAILABLE: Option<&str> = Some(REASON);

/// Cannot exist, so no GPU is ever opened.
pub enum Library {}

impl Library {
    pub fn open(_: &Path) -> Result<Self, String> {
        Err(REASON.into())
    }

    /// # Safety
    /// It asks for nothing.
    #[expect(unsafe_code)]
    pub unsafe fn function<F: Copy>(&self, _: &str) -> Result<F, String> {
        match *self {}
    }

    pub fn file_of(&self, _: &str) -> Result<PathBuf, String> {
        match *self {}
    }
}
