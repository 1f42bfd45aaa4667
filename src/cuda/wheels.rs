//! Where pip puts NVIDIA's libraries.

use std::env;
use std::path::{Path, PathBuf};

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The `nvidia/*/lib` folders of the Python installations that the environment points to.
pub fn wheel_folders() -> Vec<PathBuf> {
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
