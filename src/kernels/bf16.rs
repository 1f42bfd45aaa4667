//! Products in bf16 with f32 sums.
//!
//! Two bf16 numbers that follow each other along the depth of a product share the 32 bits of one
//! float, the earlier in the low half. Panels and tiles then move such pairs as they move floats.

use std::sync::LazyLock;

use fearless_simd::prelude::*;

use super::isa::{Isa, Vector};
use super::tile::Arithmetic;
use super::{Mat, MatMut};

/// Set to 1, it gives bf16's rounding on a CPU without the instructions, more slowly than f32.
pub const EMULATE: &str = "PACKRNN_EMULATE_BF16";

/// What the operands of a product are rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    Bf16,
}

impl Format {
    /// The steps of a product's depth that one float holds.
    pub fn per_float(self) -> usize {
        1 + usize::from(self == Self::Bf16)
    }

    pub fn is_available(self) -> bool {
        self == Self::F32 || is_native() || std::env::var_os(EMULATE).is_some_and(|on| on == "1")
    }
}

/// Whether the active instruction set is AVX-512, and the CPU has its bf16 extension.
pub fn is_native() -> bool {
    static NATIVE: LazyLock<bool> = LazyLock::new(|| match Isa::active() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(_) => is_x86_feature_detected!("avx512bf16"),
        _ => false,
    });
    *NATIVE
}

/// Rounds both to the nearest bf16, with ties to even.
#[inline(always)]
pub fn pair(earlier: f32, later: f32) -> f32 {
    let round = |x: f32| {
        let bits = x.to_bits();
        if x.is_nan() { 0x7fc0 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
    };
    f32::from_bits(round(earlier) | round(later) << 16)
}

/// Pairs the neighbours in each row. With `late`, a zero comes before each row's first number.
pub fn pair_columns(mut pairs: MatMut, source: Mat, late: bool) {
    vectorized!(|simd| for row in 0..source.rows() {
        let (mut out, mut values) = (pairs.row(row), source.row(row));
        if late && let Some(first) = out.split_off_first_mut() {
            *first = pair(0.0, values.split_off_first().copied().unwrap_or(0.0));
        }
        let (whole, rest) = values.as_chunks();
        for (out, &[earlier, later]) in out.iter_mut().zip(whole) {
            *out = pair(earlier, later);
        }
        if let [last] = *rest {
            out[whole.len()] = pair(last, 0.0);
        }
    });
}

/// Pairs each even row with the one below it.
pub fn pair_rows(mut pairs: MatMut, source: Mat) {
    vectorized!(|simd| for row in 0..pairs.rows() {
        let out = pairs.row(row).iter_mut().zip(source.row(2 * row));
        if 2 * row + 1 < source.rows() {
            for ((out, &earlier), &later) in out.zip(source.row(2 * row + 1)) {
                *out = pair(earlier, later);
            }
        } else {
            out.for_each(|(out, &last)| *out = pair(last, 0.0));
        }
    });
}

/// `vdpbf16ps`. Use it only where [`is_native`].
#[cfg(target_arch = "x86_64")]
pub struct NativePairs;

#[cfg(target_arch = "x86_64")]
impl Arithmetic<fearless_simd::Avx512> for NativePairs {
    #[inline(always)]
    unsafe fn multiply_add(
        [left, right, sum]: [Vector<fearless_simd::Avx512>; 3],
    ) -> Vector<fearless_simd::Avx512> {
        use std::arch::x86_64::__m512;

        // The intrinsic would not inline into code that fearless_simd compiles without the extension.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn dot(left: __m512, right: __m512, mut sum: __m512) -> __m512 {
            // SAFETY: the caller vouches for the instruction, which touches only these registers.
            unsafe {
                std::arch::asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) sum,
                    in(zmm_reg) left,
                    in(zmm_reg) right,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
        // SAFETY: the caller's promise, passed on.
        unsafe { dot(left.into(), right.into(), sum.into()) }.simd_into(sum.simd)
    }
}

/// The same sums from two f32 multiply-adds, in the instruction's order.
pub struct EmulatedPairs;

impl<S: Simd> Arithmetic<S> for EmulatedPairs {
    #[inline(always)]
    unsafe fn multiply_add([left, right, sum]: [Vector<S>; 3]) -> Vector<S> {
        let [left, right] = [left.to_bits(), right.to_bits()];
        let float = Vector::<S>::from_bits;
        let sum = float(left & 0xffff_0000).mul_add(float(right & 0xffff_0000), sum);
        float(left << 16).mul_add(float(right << 16), sum)
    }
}
