//! Finding NVIDIA's libraries, each once. One that is found stays open for good.
//!
//! Each is asked for by its versioned file name, so a system's cuDNN 8 cannot be mistaken for cuDNN 9.
//! A copy that cannot be opened is passed over for the next.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::api::{Blas, Cudnn, Driver, Nccl};
use super::loader::{Library, UNAVAILABLE};
use super::wheels::wheel_folders;
use crate::{Error, Result};

/// A library that is ready for use.
pub struct Found<T> {
    pub api: T,
    pub file: PathBuf,
    /// In the library's own numbering.
    pub version: usize,
    /// For cuDNN and cuBLAS, the major version of CUDA that it was built for. For the driver, the
    /// newest that it can run.
    pub cuda: usize,
    _open: Vec<Library>,
}

/// The error says what is missing, and what to do about it.
pub type Search<T> = LazyLock<Result<Found<T>, String>>;

pub static DRIVER: Search<Driver> = LazyLock::new(find_driver);
pub static CUDNN: Search<Cudnn> = LazyLock::new(find_cudnn);
pub static NCCL: Search<Nccl> = LazyLock::new(|| find("libnccl.so.2", open_nccl));
/// cuDNN itself uses cuBLASLt, so both must be for the same CUDA.
pub static BLAS: Search<Blas> = LazyLock::new(|| {
    let cuda = CUDNN.as_ref().map_or_else(|_| usable_cuda(), |cudnn| cudnn.cuda);
    find(&format!("libcublas.so.{cuda}"), |path| open_blas(path, cuda))
});

pub fn required<T>(search: &'static Search<T>) -> Result<&'static T> {
    if let Some(reason) = UNAVAILABLE {
        return Err(Error::device(reason));
    }
    search.as_ref().map(|found| &found.api).map_err(Error::device)
}

/// Whether cuDNN's recurrent layers take bf16. PyTorch relies on that from 9.13.
pub fn cudnn_has_bf16() -> bool {
    CUDNN.as_ref().is_ok_and(|cudnn| cudnn.version >= 91_300)
}

/// The newest major version of CUDA that both the driver and packrnn know.
fn usable_cuda() -> usize {
    DRIVER.as_ref().map_or(13, |driver| driver.cuda.min(13))
}

fn install_command() -> &'static str {
    if usable_cuda() == 13 {
        "pip install nvidia-cudnn-cu13 nvidia-cublas nvidia-nccl-cu13"
    } else {
        "pip install nvidia-cudnn-cu12 nvidia-cublas-cu12 nvidia-nccl-cu12"
    }
}

/// The first fit copy of a library, on the loader's path or else in pip's wheels.
fn find<T>(
    name: &str,
    open: impl Fn(&Path) -> Result<Found<T>, String>,
) -> Result<Found<T>, String> {
    let in_wheels = wheel_folders().into_iter().map(|folder| folder.join(name));
    let mut refusals = Vec::new();
    for path in std::iter::once(name.into()).chain(in_wheels.filter(|path| path.exists())) {
        match open(&path) {
            Ok(found) => return Ok(found),
            Err(refusal) if refusals.contains(&refusal) => {}
            Err(refusal) => refusals.push(refusal),
        }
    }
    Err(format!(
        "no usable {name} was found ({}); install it with `{}`, or put its folder on LD_LIBRARY_PATH",
        refusals.join("; "),
        install_command()
    ))
}

fn find_driver() -> Result<Found<Driver>, String> {
    let library = Library::open(Path::new("libcuda.so.1")).map_err(|cause| {
        format!("no NVIDIA driver was found ({cause}); install one, or use the CPU")
    })?;
    let too_old = |cause| format!("the NVIDIA driver is too old ({cause}); install 525 or later");
    let mut version = 0;
    // SAFETY: this is the driver, it stays open, and the version has a place to go.
    #[expect(unsafe_code)]
    let api = unsafe {
        let api = Driver::bind(&library).map_err(too_old)?;
        api.cuDriverGetVersion(&mut version).map_err(|error| error.to_string())?;
        api
    };
    let (version, cuda) = (version as usize, version as usize / 1000);
    if cuda < 12 {
        return Err(too_old(format!("it runs CUDA {cuda}")));
    }
    Ok(Found { api, file: library.file_of("cuInit")?, version, cuda, _open: vec![library] })
}

/// Only an open copy tells which CUDA it is for, and its parts cannot be closed. Another copy would
/// bind to them, so one for the wrong CUDA ends the search.
fn find_cudnn() -> Result<Found<Cudnn>, String> {
    let (found, usable) = (find("libcudnn.so.9", open_cudnn)?, usable_cuda());
    if !(12..=usable).contains(&found.cuda) {
        return Err(format!(
            "{} is for CUDA {}, and {usable} is needed; remove it or take it off the path, and use `{}`",
            found.file.display(),
            found.cuda,
            install_command()
        ));
    }
    Ok(found)
}

/// The library is only a dispatcher, and aborts the process if one of its parts is missing. So the
/// parts beside it are opened before anything is called.
fn open_cudnn(path: &Path) -> Result<Found<Cudnn>, String> {
    type Version = unsafe extern "C" fn() -> usize;
    let library = Library::open(path)?;
    let file = library.file_of("cudnnGetVersion")?;
    let mut open = Vec::new();
    for part in ["graph", "ops", "adv"] {
        open.push(Library::open(&file.with_file_name(format!("libcudnn_{part}.so.9")))?);
    }
    // SAFETY: this is cuDNN 9, whose two functions for versions take nothing. It stays open.
    #[expect(unsafe_code)]
    let (api, version, cuda) = unsafe {
        let version = library.function::<Version>("cudnnGetVersion")?();
        let cuda = library.function::<Version>("cudnnGetCudartVersion")?() / 1000;
        (Cudnn::bind(&library)?, version, cuda)
    };
    open.push(library);
    Ok(Found { api, file, version, cuda, _open: open })
}

/// cuDNN opens cuBLASLt late and by its bare name, which finds the copy that is opened here.
fn open_blas(path: &Path, cuda: usize) -> Result<Found<Blas>, String> {
    let light = Library::open(&path.with_file_name(format!("libcublasLt.so.{cuda}")))?;
    let library = Library::open(path)?;
    // SAFETY: these are the two libraries, and they stay open. The function takes nothing.
    #[expect(unsafe_code)]
    let (api, version) = unsafe {
        let version = light.function::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?();
        (Blas::bind(&library)?, version)
    };
    let file = library.file_of("cublasCreate_v2")?;
    Ok(Found { api, file, version, cuda, _open: vec![library, light] })
}

fn open_nccl(path: &Path) -> Result<Found<Nccl>, String> {
    let (library, mut version) = (Library::open(path)?, 0);
    // SAFETY: this is NCCL, it stays open, and the version has a place to go.
    #[expect(unsafe_code)]
    let api = unsafe {
        let api = Nccl::bind(&library)?;
        api.ncclGetVersion(&mut version).map_err(|error| error.to_string())?;
        api
    };
    let file = library.file_of("ncclGetVersion")?;
    Ok(Found { api, file, version: version as usize, cuda: 0, _open: vec![library] })
}
