//! Loads and stores of a vector's first lanes. Without masks they are calls to `memcpy`, around
//! which a loop must save all its registers.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use super::vector::Vector;

/// `values`, which are fewer than the lanes, and then `fill`.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], fill: f32) -> Vector<S> {
    let mut vector = Vector::<S>::splat(simd, fill);
    let lanes = vector.as_mut_slice();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the token proves the instructions, and the masks keep the loads within `values`. Each
    // branch writes as many floats to `lanes` as it has checked that there are.
    #[expect(unsafe_code)]
    unsafe {
        let (count, from, to) = (lanes.len(), values.as_ptr(), lanes.as_mut_ptr());
        if count == 16 && simd.level().as_avx512().is_some() {
            let loaded =
                _mm512_mask_loadu_ps(_mm512_set1_ps(fill), first_of_16(values.len()), from);
            _mm512_storeu_ps(to, loaded);
            return vector;
        }
        if count == 8 && simd.level().as_avx2().is_some() {
            let mask = first_of_8(values.len());
            let (loaded, mask) = (_mm256_maskload_ps(from, mask), _mm256_castsi256_ps(mask));
            _mm256_storeu_ps(to, _mm256_blendv_ps(_mm256_set1_ps(fill), loaded, mask));
            return vector;
        }
    }
    lanes[..values.len()].copy_from_slice(values);
    vector
}

/// Fills `values`, which are fewer than the lanes.
#[inline(always)]
#[allow(unused_variables, reason = "only x86 has masks")]
pub fn store<S: Simd>(simd: S, values: &mut [f32], vector: Vector<S>) {
    let lanes = vector.as_slice();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the token proves the instructions, and the masks keep the stores within `values`. Each
    // branch reads as many floats from `lanes` as it has checked that there are.
    #[expect(unsafe_code)]
    unsafe {
        let (from, to) = (lanes.as_ptr(), values.as_mut_ptr());
        if lanes.len() == 16 && simd.level().as_avx512().is_some() {
            return _mm512_mask_storeu_ps(to, first_of_16(values.len()), _mm512_loadu_ps(from));
        }
        if lanes.len() == 8 && simd.level().as_avx2().is_some() {
            return store_first_of_8(values, _mm256_loadu_ps(from));
        }
    }
    values.copy_from_slice(&lanes[..values.len()]);
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn first_of_16(count: usize) -> __mmask16 {
    ((1u32 << count.min(16)) - 1) as __mmask16
}

/// Stores four, two and one floats as needed. AVX2's masked store takes dozens of cycles on AMD.
///
/// # Safety
/// The CPU must have AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[expect(unsafe_code)]
unsafe fn store_first_of_8(mut values: &mut [f32], vector: __m256) {
    // SAFETY: the caller vouches for the instructions, and each store fills what was split off for it.
    unsafe {
        let mut rest = _mm256_castps256_ps128(vector);
        if let Some(four) = values.split_off_mut(..4) {
            _mm_storeu_ps(four.as_mut_ptr(), rest);
            rest = _mm256_extractf128_ps::<1>(vector);
        }
        if let Some(two) = values.split_off_mut(..2) {
            _mm_storeu_si64(two.as_mut_ptr().cast(), _mm_castps_si128(rest));
            rest = _mm_movehl_ps(rest, rest);
        }
        if let Some(one) = values.first_mut() {
            *one = _mm_cvtss_f32(rest);
        }
    }
}

/// # Safety
/// The CPU must have AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[expect(unsafe_code)]
unsafe fn first_of_8(count: usize) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe {
        let places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count.min(8) as i32), places)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::{Isa, lanes_of};

    #[test]
    fn only_the_first_lanes_are_read_and_written() {
        let values: Vec<_> = (1..=16u8).map(f32::from).collect();
        for isa in Isa::available() {
            with_simd!(isa, |simd| check(simd, &values));
        }
    }

    fn check<S: Simd>(simd: S, values: &[f32]) {
        for count in 0..lanes_of(simd) {
            let vector = load(simd, &values[..count], -1.0);
            let fill = vec![-1.0; lanes_of(simd) - count];
            assert_eq!(vector.as_slice(), [&values[..count], &fill].concat());
            let mut out = [0.0; 17];
            store(simd, &mut out[..count], vector);
            assert_eq!(out[..], [&values[..count], &[0.0; 17][count..]].concat());
        }
    }
}
