//! Products of bytes on x86. With `VNNI`, one instruction adds four products to a sum of 32 bits.
//! Without it, one adds two products into 16 bits, and would saturate if they did not fit.

use std::arch::x86_64::*;

use fearless_simd::{Avx2, SimdFrom, f32x8};

use super::avx512::Avx512Registers;
use super::quads::Quads;
use super::registers::Registers;

#[derive(Clone, Copy, Debug)]
pub struct Avx2Quads<const VNNI: bool>(Avx2);

#[derive(Clone, Copy, Debug)]
pub struct Avx512Quads<const VNNI: bool>(Avx512Registers);

impl<const VNNI: bool> Avx2Quads<VNNI> {
    pub fn detect(floats: Avx2) -> Option<Self> {
        (!VNNI || is_x86_feature_detected!("avxvnni")).then_some(Self(floats))
    }
}

impl<const VNNI: bool> Avx512Quads<VNNI> {
    pub fn detect(floats: Avx512Registers) -> Option<Self> {
        let has_vnni = is_x86_feature_detected!("avx512vnni");
        (is_x86_feature_detected!("avx512bw") && (has_vnni || !VNNI)).then_some(Self(floats))
    }
}

/// It has all the features of fearless_simd's AVX2, or that crate's functions would not be inlined.
#[target_feature(
    enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave,avxvnni"
)]
fn with_avx_vnni(body: impl FnOnce()) {
    body()
}

#[target_feature(enable = "avx512f,avx512bw")]
fn with_avx512_bytes(body: impl FnOnce()) {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
fn with_avx512_vnni(body: impl FnOnce()) {
    body()
}

#[expect(unsafe_code)]
impl<const VNNI: bool> Quads for Avx2Quads<VNNI> {
    type Floats = Avx2;
    const HAS_SHORT_SUMS: bool = !VNNI;
    const IS_LEFT_SIGNED: bool = false;

    #[inline(always)]
    fn floats(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        if VNNI {
            // SAFETY: the token proves the instructions.
            unsafe { with_avx_vnni(body) }
        } else {
            self.0.enable(body)
        }
    }

    #[inline(always)]
    fn multiply_add(self, left: f32x8<Avx2>, right: f32x8<Avx2>, sums: f32x8<Avx2>) -> f32x8<Avx2> {
        // SAFETY: the token proves the instructions.
        unsafe {
            let left = _mm256_castps_si256(left.into());
            let right = _mm256_castps_si256(right.into());
            let sums = _mm256_castps_si256(sums.into());
            let sums = if VNNI {
                _mm256_dpbusd_avx_epi32(sums, left, right)
            } else {
                _mm256_add_epi16(sums, _mm256_maddubs_epi16(left, right))
            };
            f32x8::simd_from(self.0, _mm256_castsi256_ps(sums))
        }
    }

    #[inline(always)]
    fn add_short_sums(self, short: f32x8<Avx2>, sums: f32x8<Avx2>) -> f32x8<Avx2> {
        // SAFETY: the token proves the instructions.
        unsafe {
            let both = _mm256_madd_epi16(_mm256_castps_si256(short.into()), _mm256_set1_epi16(1));
            let sums = _mm256_add_epi32(_mm256_castps_si256(sums.into()), both);
            f32x8::simd_from(self.0, _mm256_castsi256_ps(sums))
        }
    }

    #[inline(always)]
    fn to_floats(self, sums: f32x8<Avx2>) -> f32x8<Avx2> {
        // SAFETY: the token proves the instructions.
        f32x8::simd_from(self.0, unsafe { _mm256_cvtepi32_ps(_mm256_castps_si256(sums.into())) })
    }
}

#[expect(unsafe_code)]
impl<const VNNI: bool> Quads for Avx512Quads<VNNI> {
    type Floats = Avx512Registers;
    const HAS_SHORT_SUMS: bool = !VNNI;
    const IS_LEFT_SIGNED: bool = false;

    #[inline(always)]
    fn floats(self) -> Avx512Registers {
        self.0
    }

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        // SAFETY: the token proves the instructions.
        unsafe { if VNNI { with_avx512_vnni(body) } else { with_avx512_bytes(body) } }
    }

    #[inline(always)]
    fn multiply_add(self, left: __m512, right: __m512, sums: __m512) -> __m512 {
        // SAFETY: the token proves the instructions.
        unsafe {
            let (left, right) = (_mm512_castps_si512(left), _mm512_castps_si512(right));
            let sums = _mm512_castps_si512(sums);
            _mm512_castsi512_ps(if VNNI {
                _mm512_dpbusd_epi32(sums, left, right)
            } else {
                _mm512_add_epi16(sums, _mm512_maddubs_epi16(left, right))
            })
        }
    }

    #[inline(always)]
    fn add_short_sums(self, short: __m512, sums: __m512) -> __m512 {
        // SAFETY: the token proves the instructions.
        unsafe {
            let both = _mm512_madd_epi16(_mm512_castps_si512(short), _mm512_set1_epi16(1));
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(sums), both))
        }
    }

    #[inline(always)]
    fn to_floats(self, sums: __m512) -> __m512 {
        // SAFETY: the token proves the instructions.
        unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(sums)) }
    }
}
