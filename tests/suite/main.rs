//! The tests of the public API and of the program, in one binary.

mod support;

mod attention_and_search;
mod checkpoints;
mod embeddings;
mod examples;
mod graphs;
mod instruction_sets;
mod models;
mod operations;
mod optimisers;
mod packing;
#[cfg(feature = "cli")]
mod program;
mod readers;
mod recurrence;
mod reductions;
mod regularisers;
mod tape;
mod text;
