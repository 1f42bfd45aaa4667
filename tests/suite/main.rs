//! The tests of the public API and of the program, in one binary.

mod support;

mod attention_and_search;
mod bf16;
mod cell_lists;
mod checkpoints;
#[cfg(feature = "cli")]
mod config;
mod crf;
mod ctc;
mod damage;
mod devices;
mod embeddings;
#[cfg(feature = "cli")]
mod evaluating;
mod examples;
mod generation;
#[cfg(feature = "cuda")]
mod gpu;
mod graphs;
mod instruction_sets;
mod int8;
mod layer_norm_cells;
mod long_runs;
mod long_sequences;
mod loops;
#[cfg(feature = "cli")]
mod mistakes;
mod models;
mod more_operations;
#[cfg(all(feature = "mpi", feature = "cli"))]
mod mpi;
#[cfg(feature = "onnx")]
mod onnx;
mod operations;
mod optimisers;
mod packing;
mod parameters;
#[cfg(feature = "cli")]
mod program;
#[cfg(feature = "pytorch")]
mod pytorch_files;
mod readers;
mod recurrence;
mod reductions;
mod regularisers;
mod resets;
#[cfg(all(feature = "cli", unix))]
mod resuming;
mod scans;
mod scores;
mod serving;
#[cfg(all(feature = "cuda", unix))]
mod stand_in;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod systems;
mod tape;
mod text;
mod threads;
mod translation;
#[cfg(feature = "cli")]
mod version_1;
mod warnings;
mod word_vectors;
