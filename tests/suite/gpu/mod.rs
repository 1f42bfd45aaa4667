//! The GPU backend against the CPU's. These tests are ignored unless asked for, and run on a real GPU
//! or behind `tests/stand-in`, with one test thread: see docs/gpu.md.

mod general;
mod losses;
pub mod models;
mod over_time;
mod paths;
mod ragged;
mod recurrence;
mod search;
pub mod support;
mod training;
