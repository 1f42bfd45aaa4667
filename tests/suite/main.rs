//! The tests of the public API and of the program, in one binary.

mod support;

mod attention_and_search;
mod bf16;
mod checkpoints;
mod devices;
mod embeddings;
mod examples;
#[cfg(feature = "cuda")]
mod gpu;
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
#[cfg(all(feature = "cuda", unix))]
mod stand_in;
mod tape;
mod text;
mod threads;
#[cfg(feature = "cli")]
mod version_1;
