//! PyTorch's floating-point types.

use half::{bf16, f16};

#[derive(Clone, Copy)]
pub struct Float {
    /// The bytes in one element.
    pub size: usize,
    /// Takes an element's bits in the lowest of the 64.
    pub to_f32: fn(u64) -> f32,
}

impl Float {
    /// By the name of a dtype or of a storage's class. `None` for a type that is not a real float.
    pub fn named(name: &[u8]) -> Option<Self> {
        let (size, to_f32): (usize, fn(u64) -> f32) = match name {
            b"float64" | b"DoubleStorage" => (8, |bits| f64::from_bits(bits) as f32),
            b"float32" | b"FloatStorage" => (4, |bits| f32::from_bits(bits as u32)),
            b"float16" | b"HalfStorage" => (2, |bits| f16::from_bits(bits as u16).to_f32()),
            b"bfloat16" | b"BFloat16Storage" => (2, |bits| bf16::from_bits(bits as u16).to_f32()),
            // This is the upper half of an f16.
            b"float8_e5m2" => (1, |bits| f16::from_bits((bits as u16) << 8).to_f32()),
            // These have no infinity, and each has its own NaN.
            b"float8_e4m3fn" => (1, |bits| float8(bits, 3, 7, bits & 0x7f == 0x7f)),
            b"float8_e4m3fnuz" => (1, |bits| float8(bits, 3, 8, bits == 0x80)),
            b"float8_e5m2fnuz" => (1, |bits| float8(bits, 2, 16, bits == 0x80)),
            b"float8_e8m0fnu" => (1, power_of_two),
            _ => return None,
        };
        Some(Self { size, to_f32 })
    }
}

/// A sign, an exponent with `bias`, and a fraction of `fraction_bits`.
fn float8(bits: u64, fraction_bits: i32, bias: i32, is_nan: bool) -> f32 {
    if is_nan {
        return f32::NAN;
    }
    let (magnitude, one) = (bits as i32 & 0x7f, 1 << fraction_bits);
    let (exponent, fraction) = (magnitude / one, magnitude % one);
    let significand = if exponent == 0 { fraction } else { one + fraction };
    let value = significand as f32 * 2f32.powi(exponent.max(1) - bias - fraction_bits);
    if bits & 0x80 == 0 { value } else { -value }
}

/// An exponent alone.
fn power_of_two(bits: u64) -> f32 {
    if bits == 0xff { f32::NAN } else { 2f64.powi(bits as i32 - 127) as f32 }
}
