//! Instruction sets, their vectors, and maths on those vectors.

#[macro_use]
mod isa;
#[macro_use]
mod quad_isa;
#[macro_use]
mod span;

#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
mod partial;
mod quads;
#[cfg(target_arch = "aarch64")]
mod quads_neon;
#[cfg(target_arch = "x86_64")]
mod quads_x86;
mod registers;
mod vector;

#[cfg(target_arch = "x86_64")]
pub use avx512::Avx512Registers;
pub use isa::Isa;
pub use quad_isa::QuadIsa;
pub use quads::{Bits, Quads};
pub use registers::{EmulatedPairs, Registers};
pub use span::Span;
pub use vector::{Vector, lanes, lanes_of};
