//! The CPU backend. Only `device`, `tensor` and `ops` may import it.
//!
//! Callers have checked their shapes, so a mismatch here is a bug and panics. Every sum runs in an
//! order that depends on the dimensions alone, which makes results the same at any thread count.
//!
//! Each module below uses only those before it.

#[macro_use]
mod simd;

mod amx;

#[macro_use]
pub mod setup;

pub mod memory;

pub mod threads;

pub mod kernels;

pub mod matmul;

pub mod recurrence;
