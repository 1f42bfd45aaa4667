//! The tests of the public API and of the program, in one binary.

mod support;

mod attention_and_search;
mod bf16;
mod checkpoints;
mod damage;
mod devices;
mod embeddings;
mod examples;
#[cfg(feature = "cuda")]
mod gpu;
mod graphs;
mod instruction_sets;
mod int8;
mod loops;
#[cfg(feature = "cli")]
mod mistakes;
mod models;
#[cfg(all(feature = "mpi", feature = "cli"))]
mod mpi;
#[cfg(feature = "onnx")]
mod onnx;
mod operations;
mod optimisers;
mod packing;
#[cfg(feature = "cli")]
mod program;
#[cfg(feature = "pytorch")]
mod pytorch_files;
mod readers;
mod recurrence;
mod reductions;
mod regularisers;
#[cfg(all(feature = "cli", unix))]
mod resuming;
mod serving;
#[cfg(all(feature = "cuda", unix))]
mod stand_in;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod systems;
mod tape;
mod text;
mod threads;
#[cfg(feature = "cli")]
mod version_1;
mod warnings;
mod word_vectors;
