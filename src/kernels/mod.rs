//! The CPU's arithmetic: products, activations and the recurrent time loop, on all cores.
//!
//! Callers have checked their shapes, so a mismatch here is a bug and panics. Every sum runs in an
//! order that depends on the dimensions alone, which makes results the same at any thread count.
#![allow(unsafe_code)]

#[macro_use]
mod isa;
#[macro_use]
mod registers;

#[cfg(target_arch = "x86_64")]
mod avx512;
mod bf16;
mod buffer;
pub mod elementwise;
mod lookahead;
mod mask;
mod math;
mod matrix;
mod outer;
mod panels;
pub mod parallel;
mod partial;
mod product;
pub mod recurrence;
pub mod rows;
mod sheet;
pub mod softmax;
mod tile;
mod transpose;
pub mod update;

pub use bf16::{EMULATE, Format};
pub use buffer::{Buffer, release_buffers};
pub use isa::instruction_set;
pub use mask::Mask;
pub use matrix::{Mat, MatMut};
pub use outer::{outer_product, outer_rows};
pub use panels::Panels;
pub use product::{Start, product};
pub use sheet::Sheet;
