//! The tile's registers on AVX-512. fearless_simd has no bf16, and asks for extensions that Skylake
//! and Cascade Lake lack, although a product needs none of them.

use std::arch::x86_64::*;

use super::partial::first_of_16;
use super::registers::{Registers, Unpaired};

/// AVX-512F. With `PAIRS` it is the bf16 extension too, and multiplies pairs with `vdpbf16ps`.
#[derive(Clone, Copy, Debug)]
pub struct Avx512Registers<const PAIRS: bool = false>(());

impl<const PAIRS: bool> Avx512Registers<PAIRS> {
    pub fn detect() -> Option<Self> {
        let pairs = is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
        (is_x86_feature_detected!("avx512f") && (pairs || !PAIRS)).then_some(Self(()))
    }
}

impl Avx512Registers<true> {
    /// Rounds `values` to bf16, and pairs the neighbours. Zeros follow the last.
    #[inline(always)]
    pub fn pair_neighbours(self, pairs: &mut [f32], values: &[f32]) {
        let (whole, rest) = values.as_chunks::<32>();
        let (pairs, last) = pairs.split_at_mut(16 * whole.len());
        for (pairs, values) in pairs.chunks_exact_mut(16).zip(whole) {
            self.put(pairs, self.round(&values[..16], &values[16..]));
        }
        if !last.is_empty() {
            let (low, high) = rest.split_at(rest.len().min(16));
            self.put(last, self.round(low, high));
        }
    }

    /// Rounds two rows to bf16, and pairs them.
    #[inline(always)]
    pub fn pair_across(self, pairs: &mut [f32], earlier: &[f32], later: &[f32]) {
        let (pairs, last) = pairs.as_chunks_mut::<16>();
        let (earlier, later) = (earlier.as_chunks::<16>(), later.as_chunks::<16>());
        for ((pairs, earlier), later) in pairs.iter_mut().zip(earlier.0).zip(later.0) {
            self.put(pairs, self.interleave(self.round(earlier, later)));
        }
        if !last.is_empty() {
            self.put(last, self.interleave(self.round(earlier.1, later.1)));
        }
    }

    /// Rounds up to 16 numbers of `low` and of `high`, and puts them in the two halves of a vector.
    #[inline(always)]
    fn round(self, low: &[f32], high: &[f32]) -> __m512i {
        // SAFETY: the token proves the instructions, the masks keep to the slices, and any bits
        // are a vector of either type.
        #[expect(unsafe_code)]
        unsafe {
            let low = _mm512_maskz_loadu_ps(first_of_16(low.len()), low.as_ptr());
            let high = _mm512_maskz_loadu_ps(first_of_16(high.len()), high.as_ptr());
            std::mem::transmute(_mm512_cvtne2ps_pbh(high, low))
        }
    }

    /// Takes 16 bits from the two halves alternately.
    #[inline(always)]
    fn interleave(self, halves: __m512i) -> __m512i {
        let places: [u16; 32] = std::array::from_fn(|place| (place / 2 + place % 2 * 16) as u16);
        // SAFETY: the token proves the instructions, and the places fill a vector.
        #[expect(unsafe_code)]
        unsafe {
            _mm512_permutexvar_epi16(_mm512_loadu_si512(places.as_ptr().cast()), halves)
        }
    }

    #[inline(always)]
    fn put(self, pairs: &mut [f32], vector: __m512i) {
        let mask = first_of_16(pairs.len());
        // SAFETY: the token proves the instruction, and the mask keeps to `pairs`.
        #[expect(unsafe_code)]
        unsafe {
            _mm512_mask_storeu_epi32(pairs.as_mut_ptr().cast(), mask, vector)
        }
    }
}

#[target_feature(enable = "avx512f")]
fn with_floats(body: impl FnOnce()) {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn with_pairs(body: impl FnOnce()) {
    body()
}

impl<const PAIRS: bool> Registers for Avx512Registers<PAIRS> {
    type Vector = __m512;
    const LANES: usize = 16;
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        // SAFETY: the token proves the instructions.
        #[expect(unsafe_code)]
        unsafe {
            if PAIRS { with_pairs(body) } else { with_floats(body) }
        }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: the token proves the instruction.
        #[expect(unsafe_code)]
        unsafe {
            _mm512_set1_ps(value)
        }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn load(self, first: *const f32) -> __m512 {
        // SAFETY: the token proves the instruction, and the caller vouches for the floats.
        unsafe { _mm512_loadu_ps(first) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn store(self, first: *mut f32, vector: __m512) {
        // SAFETY: as for `load`.
        unsafe { _mm512_storeu_ps(first, vector) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn load_first(self, first: *const f32, count: usize) -> __m512 {
        // SAFETY: as for `load`.
        unsafe { _mm512_maskz_loadu_ps(first_of_16(count), first) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: __m512) {
        // SAFETY: as for `load`.
        unsafe { _mm512_mask_storeu_ps(first, first_of_16(count), vector) }
    }

    #[inline(always)]
    fn multiply_add(self, left: __m512, right: __m512, sum: __m512) -> __m512 {
        // SAFETY: the token proves the instruction, and any bits are a vector of either type.
        #[expect(unsafe_code)]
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
    fn unpair(self, pairs: __m512) -> Unpaired<__m512> {
        // SAFETY: the token proves the instructions.
        #[expect(unsafe_code)]
        unsafe {
            let bits = _mm512_castps_si512(pairs);
            let later = _mm512_and_si512(bits, _mm512_set1_epi32(!0xffff));
            let earlier = _mm512_slli_epi32::<16>(bits);
            Unpaired { earlier: _mm512_castsi512_ps(earlier), later: _mm512_castsi512_ps(later) }
        }
    }
}
