//! Stands in for the CUDA driver, cuBLAS, NCCL and the parts of cuDNN that need a GPU. It is loaded
//! under each one's real file name.
//!
//! Arguments are checked when a call is made. The work itself is put off until the host waits for the
//! stream, so a missing wait or an early free gives a wrong result or a fault.
//!
//! It shows two GPUs, or those in `CUDA_VISIBLE_DEVICES`. With `STAND_IN_ORDER=reversed`, blocks and
//! threads run from the last to the first. `STAND_IN_DRIVER` and `STAND_IN_CUDNN` set the versions that it
//! reports, in each library's own numbering.
//!
//! Every pointer to a GPU's memory or to a handle is a `usize` here, which Linux passes alike.
#![allow(non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod blas;
mod cudnn;
mod driver;
mod kernels;
mod machine;
mod nccl;

/// The version that a variable of the environment asks for, or else `own`.
fn reported_version(variable: &str, own: usize) -> usize {
    std::env::var(variable).map_or(own, |version| version.parse().unwrap())
}
