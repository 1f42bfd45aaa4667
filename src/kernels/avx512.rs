//! The tile's registers on AVX-512. fearless_simd has no bf16, and asks for extensions that Skylake
//! and Cascade Lake lack, although a product needs none of them.

use std::arch::x86_64::*;

use super::registers::Registers;

/// AVX-512F. With `PAIRS` it is the bf16 extension too, and multiplies pairs with `vdpbf16ps`.
#[derive(Clone, Copy, Debug)]
pub struct Wide<const PAIRS: bool = false>(());

impl<const PAIRS: bool> Wide<PAIRS> {
    pub fn detect() -> Option<Self> {
        let pairs = !PAIRS || is_x86_feature_detected!("avx512bf16");
        (is_x86_feature_detected!("avx512f") && pairs).then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f")]
fn with_floats(body: impl FnOnce()) {
    body()
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn with_pairs(body: impl FnOnce()) {
    body()
}

impl<const PAIRS: bool> Registers for Wide<PAIRS> {
    type Vector = __m512;
    const LANES: usize = 16;
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        // SAFETY: the token proves the instructions.
        unsafe { if PAIRS { with_pairs(body) } else { with_floats(body) } }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: the token proves the instruction.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn load(self, first: *const f32) -> __m512 {
        // SAFETY: the token proves the instruction, and the caller vouches for the floats.
        unsafe { _mm512_loadu_ps(first) }
    }

    #[inline(always)]
    unsafe fn store(self, first: *mut f32, vector: __m512) {
        // SAFETY: as for `load`.
        unsafe { _mm512_storeu_ps(first, vector) }
    }

    #[inline(always)]
    fn multiply_add(self, [left, right, sum]: [__m512; 3]) -> __m512 {
        // SAFETY: the token proves the instruction, and any bits are a vector of either type.
        unsafe {
            let pairs = std::mem::transmute::<__m512, __m512bh>;
            if PAIRS {
                _mm512_dpbf16_ps(sum, pairs(left), pairs(right))
            } else {
                _mm512_fmadd_ps(left, right, sum)
            }
        }
    }

    #[inline(always)]
    fn unpair(self, pairs: __m512) -> [__m512; 2] {
        // SAFETY: the token proves the instructions.
        unsafe {
            let bits = _mm512_castps_si512(pairs);
            let later = _mm512_and_si512(bits, _mm512_set1_epi32(!0xffff));
            [_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)), _mm512_castsi512_ps(later)]
        }
    }
}
