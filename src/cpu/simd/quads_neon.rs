//! Products of bytes with NEON's dot product, for which stable Rust has no intrinsic.

use std::arch::aarch64::*;
use std::arch::asm;

use fearless_simd::{Neon, SimdFrom, f32x4};

use super::quads::Quads;

#[derive(Clone, Copy, Debug)]
pub struct NeonQuads(Neon);

impl NeonQuads {
    pub fn detect(floats: Neon) -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(floats))
    }
}

#[target_feature(enable = "neon,dotprod")]
fn with_dot_product(body: impl FnOnce()) {
    body()
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn dot_product(left: float32x4_t, right: float32x4_t, mut sums: float32x4_t) -> float32x4_t {
    // SAFETY: the function has the feature, and the instruction touches only these registers.
    #[expect(unsafe_code)]
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        )
    };
    sums
}

#[expect(unsafe_code)]
impl Quads for NeonQuads {
    type Floats = Neon;
    const HAS_SHORT_SUMS: bool = false;
    const IS_LEFT_SIGNED: bool = true;

    #[inline(always)]
    fn floats(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        // SAFETY: the token proves the instructions.
        unsafe { with_dot_product(body) }
    }

    #[inline(always)]
    fn multiply_add(self, left: f32x4<Neon>, right: f32x4<Neon>, sums: f32x4<Neon>) -> f32x4<Neon> {
        // SAFETY: the token proves the instruction.
        f32x4::simd_from(self.0, unsafe { dot_product(left.into(), right.into(), sums.into()) })
    }

    fn add_short_sums(self, _: f32x4<Neon>, _: f32x4<Neon>) -> f32x4<Neon> {
        unreachable!("these sums have 32 bits")
    }

    #[inline(always)]
    fn to_floats(self, sums: f32x4<Neon>) -> f32x4<Neon> {
        // SAFETY: the token proves the instructions.
        f32x4::simd_from(self.0, unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(sums.into())) })
    }
}
