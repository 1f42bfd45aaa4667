//! The CPU's arithmetic: products, activations and the recurrent time loop, on all cores.
//!
//! Callers have checked their shapes, so a mismatch here is a bug and panics. Every sum runs in an
//! order that depends on the dimensions alone, which makes results the same at any thread count.
#![allow(unsafe_code)]

#[macro_use]
mod isa;

mod buffer;
pub mod elementwise;
mod mask;
mod math;
mod matrix;
mod panels;
pub mod parallel;
mod product;
pub mod recurrence;
pub mod rows;
mod sheet;
pub mod softmax;
mod tile;
mod transpose;
pub mod update;

pub use buffer::{Buffer, release_buffers};
pub use isa::instruction_set;
pub use mask::Mask;
pub use matrix::{Mat, MatMut};
pub use panels::Panels;
pub use product::{Start, outer_product, product};
pub use sheet::Sheet;
