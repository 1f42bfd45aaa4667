//! A report on the libraries and the GPUs, for someone who is setting a machine up.

use super::gpu::Gpu;
use super::hardware::{Hardware, count};
use super::libraries::{BLAS, CUDNN, DRIVER, NCCL, Search};
use super::loader::UNAVAILABLE;
use crate::Result;

/// One line for each library, and then for each GPU.
pub fn survey() -> Vec<String> {
    if let Some(reason) = UNAVAILABLE {
        return vec![format!("cuda: {reason}")];
    }
    let in_hundreds =
        |number| format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100);
    let mut lines = vec![
        library("driver", &DRIVER, |number| {
            format!("for CUDA {}.{}", number / 1000, number / 10 % 100)
        }),
        library("cuDNN", &CUDNN, in_hundreds),
        library("cuBLAS", &BLAS, in_hundreds),
        library("NCCL (optional, for MPI)", &NCCL, in_hundreds),
    ];
    match count() {
        Ok(count) => lines.extend((0..count).map(|ordinal| {
            format!("cuda:{ordinal}: {}", gpu(ordinal).unwrap_or_else(|error| error.to_string()))
        })),
        Err(error) if DRIVER.is_ok() => lines.push(format!("cuda: {error}")),
        Err(_) => {}
    }
    lines
}

fn library<T>(name: &str, search: &Search<T>, version: impl Fn(usize) -> String) -> String {
    match &**search {
        Ok(found) => format!("{name}: {}, at {}", version(found.version), found.file.display()),
        Err(reason) => format!("{name}: MISSING: {reason}"),
    }
}

fn gpu(ordinal: usize) -> Result<String> {
    let Hardware { name, memory, capability, .. } = Hardware::of(ordinal)?;
    let state = match Gpu::open(ordinal) {
        Ok(_) => "ready".into(),
        Err(error) => format!("NOT USABLE ({error})"),
    };
    Ok(format!("{name}, sm_{capability}, {} MiB, {state}", memory >> 20))
}
