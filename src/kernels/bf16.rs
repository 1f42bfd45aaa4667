//! Products in bf16 with f32 sums.
//!
//! Two bf16 numbers that follow each other along the depth of a product share the 32 bits of one
//! float, the earlier in the low half. Panels and tiles then move such pairs as they move floats.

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
        #[cfg(target_arch = "x86_64")]
        if native().is_some() {
            return true;
        }
        self == Self::F32 || std::env::var_os(EMULATE).is_some_and(|on| on == "1")
    }
}

/// The token for `vdpbf16ps`, if the active instruction set is AVX-512 and the CPU has it.
#[cfg(target_arch = "x86_64")]
pub fn native() -> Option<super::avx512::Wide<true>> {
    use super::isa::Isa;

    super::avx512::Wide::detect()
        .filter(|_| matches!(Isa::active(), Isa::Avx512(..) | Isa::Avx512F(..)))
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
