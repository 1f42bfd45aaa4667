//! The tests of the public API and of the program, in one binary.

mod support;

mod attention_and_search;
mod bf16;
mod checkpoints;
#[cfg(feature = "cuda")]
mod cudnn;
mod devices;
mod embeddings;
mod examples;
mod graphs;
mod instruction_sets;
mod models;
#[cfg(all(feature = "mpi", feature = "cli"))]
mod mpi;
mod operations;
mod optimisers;
mod packing;
#[cfg(feature = "cli")]
mod program;
mod readers;
mod recurrence;
mod reductions;
mod regularisers;
#[cfg(all(feature = "cli", unix))]
mod resuming;
mod tape;
mod text;
mod threads;
#[cfg(feature = "cli")]
mod version_1;
