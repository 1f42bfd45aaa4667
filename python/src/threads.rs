//! Running on PyTorch's own OpenMP threads, so that two pools do not fight for the cores.

use std::ffi::{c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;
use packrnn::binding::on_threads;
use pyo3::prelude::*;

use crate::errors::without_gil;

/// Floats to multiply or copy that repay a region, whose end waits for every thread.
const REGION_WORK: usize = 1 << 18;

/// `GOMP_parallel(function, argument, threads, flags)`. GNU's, LLVM's and Intel's runtimes have it.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

struct OpenMp {
    parallel: Parallel,
    /// The child of a `fork` has lost the runtime's threads, and a region there would hang.
    process: u32,
    _library: Library,
}

static OPENMP: OnceLock<OpenMp> = OnceLock::new();

/// Takes threads from the OpenMP runtime that a loaded library uses, if it uses one.
///
/// Other packages may have loaded runtimes of their own, so it is looked up through that library.
#[pyfunction]
pub fn use_openmp_of(library: PathBuf) {
    // SAFETY: the library is loaded already, so none of its code runs. The type is the symbol's.
    #[expect(unsafe_code)]
    unsafe {
        if let Ok(library) = Library::new(library)
            && let Ok(&parallel) = library.get::<Parallel>(b"GOMP_parallel").as_deref()
        {
            OPENMP.get_or_init(|| OpenMp {
                parallel,
                process: std::process::id(),
                _library: library,
            });
        }
    }
}

impl OpenMp {
    fn region(&self, threads: usize, mut member: &(dyn Fn() + Sync)) {
        extern "C" fn call(member: *mut c_void) {
            // SAFETY: it points to `member` above, which outlives the region.
            #[expect(unsafe_code)]
            unsafe {
                (*member.cast::<&(dyn Fn() + Sync)>())()
            }
        }

        // SAFETY: `call` gets the argument that it expects, and the region has ended on return.
        #[expect(unsafe_code)]
        unsafe {
            (self.parallel)(call, (&raw mut member).cast(), threads as c_uint, 0)
        }
    }
}

/// Runs `work` without the GIL, on PyTorch's count of `threads`. It multiplies or copies about `size`
/// floats. Without PyTorch's runtime, rayon supplies the threads.
pub fn on_torch_threads<T: Send>(
    py: Python,
    threads: usize,
    size: usize,
    work: impl FnOnce() -> packrnn::Result<T> + Send,
) -> PyResult<T> {
    // It is all or one: OpenMP ends the threads that a smaller region leaves out.
    let threads = if size < REGION_WORK { 1 } else { threads };
    without_gil(py, || {
        match OPENMP.get().filter(|openmp| threads > 1 && openmp.process == std::process::id()) {
            Some(openmp) => {
                on_threads(threads, Some(&|count, member| openmp.region(count, member)), work)
            }
            None => on_threads(threads, None, work),
        }
    })
}

/// No input is known to cause a panic, so the tests ask for one.
#[pyfunction]
pub fn panic_for_tests(py: Python, threads: usize) -> PyResult<()> {
    on_torch_threads(py, threads, REGION_WORK, || panic!("asked for on {threads} threads"))
}
