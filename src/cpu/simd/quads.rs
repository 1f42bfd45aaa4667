//! The instructions that multiply bytes. A *quad* is four bytes in the place of one float.

#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(dead_code, reason = "other architectures use only the portable loops")
)]

use super::registers::Registers;

/// A vector of floats, or of whatever else is in their bits.
pub type Bits<Q> = <<Q as Quads>::Floats as Registers>::Vector;

/// A token for the few operations of a tile in int8. Holding one proves that the CPU has its
/// instructions.
pub trait Quads: Copy {
    /// What loads, stores and scales the vectors.
    type Floats: Registers;
    /// Whether a lane has two sums of 16 bits, one for each half of a quad, and not one of 32.
    const HAS_SHORT_SUMS: bool;
    /// Whether the left side's bytes are signed, as the right side's always are.
    const IS_LEFT_SIGNED: bool;

    fn floats(self) -> Self::Floats;

    /// Runs `body` with the instructions enabled in whatever is inlined into it.
    fn enable(self, body: impl FnOnce());

    /// Adds the products of the bytes in each lane to its sums, which wrap around.
    fn multiply_add(self, left: Bits<Self>, right: Bits<Self>, sums: Bits<Self>) -> Bits<Self>;

    /// Adds each lane's two short sums to its sum of 32 bits.
    fn add_short_sums(self, short: Bits<Self>, sums: Bits<Self>) -> Bits<Self>;

    /// Converts sums of 32 bits.
    fn to_floats(self, sums: Bits<Self>) -> Bits<Self>;
}
