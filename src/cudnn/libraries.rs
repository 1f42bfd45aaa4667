//! Finding NVIDIA's libraries. cudarc panics on a missing one and cuDNN aborts, so each is opened here first.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cudarc::cudnn::sys;
use libloading::Library;

use crate::{Error, Result};

const INSTALL: &str = "install it with `pip install nvidia-cudnn-cu13` (or -cu12), \
                       or put its folder on LD_LIBRARY_PATH";

/// Opens the driver, cuDNN and cuBLASLt, once, and keeps them open.
pub fn load() -> Result<()> {
    static LOADED: LazyLock<Result<Vec<Library>, String>> = LazyLock::new(open_all);
    LOADED.as_ref().map(drop).map_err(Error::device)
}

fn open_all() -> Result<Vec<Library>, String> {
    let driver = open(&["libcuda.so", "libcuda.so.1"], &[])
        .ok_or("no NVIDIA driver (libcuda.so.1) was found; install one, or use the CPU")?;
    let wheels = wheel_folders();
    let needed = |names: &[&str]| {
        open(names, &wheels)
            .ok_or_else(|| format!("{} was not found; {INSTALL}", names[names.len() - 1]))
    };
    let mut all = vec![driver, needed(&["libcudnn.so", "libcudnn.so.9"])?];
    // SAFETY: every cuDNN has this function, which takes nothing and returns a size.
    #[expect(unsafe_code)]
    let version = unsafe {
        all[1].get::<unsafe extern "C" fn() -> usize>(b"cudnnGetVersion").map(|version| version())
    };
    if !matches!(version, Ok(90_000..100_000)) {
        return Err(format!(
            "libcudnn is version {}, and 9 is needed; {INSTALL}",
            version.unwrap_or(0)
        ));
    }
    for part in ["graph", "ops", "adv"] {
        all.push(needed(&[&format!("libcudnn_{part}.so.9")])?);
    }
    // SAFETY: the library and its parts are open, and the call takes nothing.
    #[expect(unsafe_code)]
    let cuda = unsafe { sys::cudnnGetCudartVersion() } / 1000;
    all.push(needed(&[&format!("libcublasLt.so.{cuda}")])?);
    Ok(all)
}

/// The first of `names` that the loader finds, or else the last of them in one of `folders`.
fn open(names: &[&str], folders: &[PathBuf]) -> Option<Library> {
    let in_folders = folders.iter().map(|folder| folder.join(names[names.len() - 1]));
    // SAFETY: opening runs a library's initialisers, and these are NVIDIA's, which expect that.
    #[expect(unsafe_code)]
    names
        .iter()
        .map(PathBuf::from)
        .chain(in_folders)
        .find_map(|path| unsafe { Library::new(path.as_os_str()) }.ok())
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The `nvidia/*/lib` folders of the Python installations that the environment points to.
fn wheel_folders() -> Vec<PathBuf> {
    let listed = |name| {
        env::split_paths(&env::var_os(name).unwrap_or_default())
            .filter(|path| path.is_absolute())
            .collect::<Vec<_>>()
    };
    let prefixes = [listed("VIRTUAL_ENV"), listed("CONDA_PREFIX")].concat().into_iter();
    let prefixes = prefixes
        .chain(listed("PATH").into_iter().map(|bin| bin.join("..")))
        .chain(listed("HOME").into_iter().map(|home| home.join(".local")));
    let is_python = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python3"))
    };
    let pythons = prefixes.flat_map(|prefix| children(&prefix.join("lib"))).filter(is_python);
    let packages = listed("PYTHONPATH").into_iter().chain(
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name))),
    );
    packages
        .flat_map(|packages| children(&packages.join("nvidia")))
        .map(|wheel| wheel.join("lib"))
        .collect()
}
