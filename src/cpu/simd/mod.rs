//! Instruction sets, their vectors, and maths on those vectors.

#[macro_use]
mod isa;
#[macro_use]
mod span;

#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
mod partial;
mod registers;
mod vector;

#[cfg(target_arch = "x86_64")]
pub use avx512::Avx512Registers;
pub use isa::Isa;
pub use registers::{EmulatedPairs, Registers};
pub use span::Span;
pub use vector::{Vector, lanes, lanes_of};
