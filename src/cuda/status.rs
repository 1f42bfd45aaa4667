//! From a library's status to an error in its own words.

use std::ffi::{CStr, c_char};

use super::loader::Library;
use crate::{Error, Result};

/// The function with which a library explains a status.
pub enum Explainer {
    /// It points its second argument to the text.
    Driver(unsafe extern "C" fn(i32, *mut *const c_char) -> i32),
    /// It returns the text.
    Name(unsafe extern "C" fn(i32) -> *const c_char),
    /// It writes what last went wrong into a buffer of the given size.
    LastError(unsafe extern "C" fn(*mut c_char, usize)),
}

/// # Safety
/// Each constructor must get the library of its name, which must outlive the result.
#[expect(unsafe_code)]
impl Explainer {
    pub unsafe fn driver(library: &Library) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { library.function("cuGetErrorName") }.map(Self::Driver)
    }

    pub unsafe fn cublas(library: &Library) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { library.function("cublasGetStatusName") }.map(Self::Name)
    }

    pub unsafe fn cudnn(library: &Library) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { library.function("cudnnGetLastErrorString") }.map(Self::LastError)
    }

    pub unsafe fn nccl(library: &Library) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { library.function("ncclGetErrorString") }.map(Self::Name)
    }
}

impl Explainer {
    /// In every library, 0 is success.
    pub fn check(&self, function: &str, status: i32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let message = format!("{function} failed with status {status}. {}", self.explain(status));
        Err(Error::device(message.trim_end()))
    }

    fn explain(&self, status: i32) -> String {
        let mut buffer = [0; 512];
        let mut text = buffer.as_ptr();
        // SAFETY: each function leaves a null pointer or a terminated string.
        #[expect(unsafe_code)]
        unsafe {
            match self {
                Self::Driver(name) => _ = name(status, &mut text),
                Self::Name(name) => text = name(status),
                Self::LastError(describe) => {
                    describe(buffer.as_mut_ptr(), buffer.len() - 1);
                    text = buffer.as_ptr();
                }
            }
            if text.is_null() {
                String::new()
            } else {
                CStr::from_ptr(text).to_string_lossy().into()
            }
        }
    }
}
