//! The native vector of an instruction set. Its places are called lanes.

use fearless_simd::{Simd, SimdBase};

pub type Vector<S> = <S as Simd>::f32s;

/// The floats in a native vector.
pub const fn lanes<S: Simd>() -> usize {
    Vector::<S>::LEN
}

/// As [`lanes`], for a token whose type has no name.
#[inline(always)]
pub fn lanes_of<S: Simd>(_: S) -> usize {
    lanes::<S>()
}
