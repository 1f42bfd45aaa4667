//! Shared libraries, opened at run time.

use std::error::Error;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Why no library can be opened in this build, if that is so.
pub const UNAVAILABLE: Option<&str> = None;

pub struct Library(libloading::Library);

impl Library {
    /// A bare file name is looked for on the loader's path. `path` must name one of NVIDIA's libraries.
    pub fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: opening runs a library's initialisers, and NVIDIA's expect that.
        #[expect(unsafe_code)]
        unsafe { libloading::Library::new(path.as_os_str()) }.map(Self).map_err(cause)
    }

    /// # Safety
    /// `F` must be the type of a pointer to this function, and must not outlive the library.
    #[expect(unsafe_code)]
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get::<F>(name) }.map(|function| *function).map_err(cause)
    }

    /// The file in which the loader found this function.
    pub fn file_of(&self, name: &str) -> Result<PathBuf, String> {
        // SAFETY: the address is only looked up, and the loader's record of it is a terminated string.
        #[expect(unsafe_code)]
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(self.function::<*const c_void>(name)?, &mut found) == 0 {
                return Err(format!("{name} lies in no file"));
            }
            Ok(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
        }
    }
}

/// The system's own words, which name the file.
fn cause(error: libloading::Error) -> String {
    error.source().unwrap_or(&error).to_string()
}
