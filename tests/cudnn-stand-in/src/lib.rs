//! Stands in for the CUDA driver and for the parts of cuDNN that need a GPU.
//!
//! It is loaded as both `libcuda.so` and `libcudnn.so`, and links to the real `libcudnn.so.9`, which
//! supplies every function that is not here. A pass goes to the real library first, with a blank
//! handle: wrong arguments come back refused, and right ones fail at their first CUDA call. Only
//! then is the result computed, in a plain loop, from the weights at the real library's offsets.
#![allow(non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod driver;
mod graph;
mod network;
mod passes;
mod real;
