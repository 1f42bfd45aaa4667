//! The instruction sets that the kernels are compiled for.

use fearless_simd::{Fallback, Level};

#[cfg(target_arch = "x86_64")]
use super::avx512::Avx512Registers;

/// A token that proves the CPU has an instruction set.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512, Avx512Registers),
    /// The first generation of AVX-512: products use it, and the rest AVX2.
    #[cfg(target_arch = "x86_64")]
    Avx512F(fearless_simd::Avx2, Avx512Registers),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable(Fallback),
}

impl Isa {
    /// All that this CPU has, fastest first.
    pub fn available() -> Vec<Self> {
        #[allow(unused_variables, reason = "other architectures have only the portable set")]
        let level = Level::new();
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            let wide = Avx512Registers::detect();
            found.extend(level.as_avx512().zip(wide).map(|(simd, wide)| Self::Avx512(simd, wide)));
            found.extend(level.as_avx2().zip(wide).map(|(simd, wide)| Self::Avx512F(simd, wide)));
            found.extend(level.as_avx2().map(Self::Avx2));
        }
        #[cfg(target_arch = "aarch64")]
        found.extend(level.as_neon().map(Self::Neon));
        found.extend([Self::Portable(Fallback::new())]);
        found
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(..) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512F(..) => "avx512f",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
        }
    }
}

/// Evaluates `$body` with `$simd` as the token for the vectors of `$isa`.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {{
        use $crate::cpu::simd::Isa;
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512($simd, _) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512F($simd, _) | Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon($simd) => $body,
            Isa::Portable($simd) => $body,
        }
    }};
}

/// Evaluates `$body` with `$registers` as the token for the f32 products of `$isa`.
macro_rules! with_registers {
    ($isa:expr, |$registers:ident| $body:expr) => {{
        use $crate::cpu::simd::Isa;
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_, $registers) | Isa::Avx512F(_, $registers) => $body,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($registers) => $body,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon($registers) => $body,
            Isa::Portable($registers) => $body,
        }
    }};
}
