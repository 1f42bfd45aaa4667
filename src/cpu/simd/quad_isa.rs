//! The choice of instructions for products in int8.

use super::isa::Isa;
#[cfg(target_arch = "aarch64")]
use super::quads_neon::NeonQuads;
#[cfg(target_arch = "x86_64")]
use super::quads_x86::{Avx2Quads, Avx512Quads};

/// A way to multiply bytes. All give the same results.
#[derive(Clone, Copy, Debug)]
pub enum QuadIsa {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512Quads<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Quads<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(Avx2Quads<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Quads<false>),
    #[cfg(target_arch = "aarch64")]
    Neon(NeonQuads),
    Portable,
}

impl QuadIsa {
    /// All that this CPU has for the panels of `isa`, fastest first.
    pub fn available(isa: Isa) -> Vec<Self> {
        let mut found = Vec::new();
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_, floats) | Isa::Avx512F(_, floats) => {
                found.extend(Avx512Quads::detect(floats).map(Self::Avx512Vnni));
                found.extend(Avx512Quads::detect(floats).map(Self::Avx512));
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(floats) => {
                found.extend(Avx2Quads::detect(floats).map(Self::AvxVnni));
                found.extend(Avx2Quads::detect(floats).map(Self::Avx2));
            }
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(floats) => found.extend(NeonQuads::detect(floats).map(Self::Neon)),
            Isa::Portable(_) => {}
        }
        found.extend([Self::Portable]);
        found
    }
}

/// Evaluates `$body` with `$quads` as the token of `$isa`, or `$portable` if that has none.
macro_rules! with_quads {
    ($isa:expr, |$quads:ident| $body:expr, $portable:expr) => {{
        use $crate::cpu::simd::QuadIsa;
        match $isa {
            #[cfg(target_arch = "x86_64")]
            QuadIsa::Avx512Vnni($quads) => $body,
            #[cfg(target_arch = "x86_64")]
            QuadIsa::Avx512($quads) => $body,
            #[cfg(target_arch = "x86_64")]
            QuadIsa::AvxVnni($quads) => $body,
            #[cfg(target_arch = "x86_64")]
            QuadIsa::Avx2($quads) => $body,
            #[cfg(target_arch = "aarch64")]
            QuadIsa::Neon($quads) => $body,
            QuadIsa::Portable => $portable,
        }
    }};
}
