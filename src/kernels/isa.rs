//! The choice of instruction set, and the one point where kernels are dispatched on it.

use std::sync::LazyLock;

use fearless_simd::{Fallback, Level, Simd, SimdBase};

#[cfg(target_arch = "x86_64")]
use super::avx512::Wide;
use super::partial;
use crate::{Error, Result};

const VARIABLE: &str = "PACKRNN_ISA";

/// A token that proves the CPU has an instruction set.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512, Wide),
    /// The first generation of AVX-512: products use it, and the rest AVX2.
    #[cfg(target_arch = "x86_64")]
    Avx512F(fearless_simd::Avx2, Wide),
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
        let found = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().zip(Wide::detect()).map(|(simd, wide)| Self::Avx512(simd, wide)),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().zip(Wide::detect()).map(|(simd, wide)| Self::Avx512F(simd, wide)),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Self::Neon),
            Some(Self::Portable(Fallback::new())),
        ];
        found.into_iter().flatten().collect()
    }

    pub fn active() -> Self {
        static ACTIVE: LazyLock<Isa> =
            LazyLock::new(|| Isa::requested().unwrap_or_else(|_| Isa::available()[0]));
        *ACTIVE
    }

    fn requested() -> Result<Self> {
        let available = Self::available();
        let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(available[0]);
        };
        available.iter().copied().find(|isa| name == isa.name()).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            Error::invalid(
                VARIABLE,
                format!("one that this CPU has ({})", names.join(", ")),
                name.display(),
            )
        })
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

/// The instruction set that the kernels use: `avx512`, `avx512f`, `avx2`, `neon` or `portable`.
///
/// It is the fastest that the CPU has, unless the environment variable `PACKRNN_ISA` names another.
///
/// # Errors
/// If the variable names a set that this CPU lacks. The kernels then use the fastest.
pub fn instruction_set() -> Result<&'static str> {
    Isa::requested().map(|_| Isa::active().name())
}

/// The bytes in one core's L2 cache, or 1 MiB where the CPU does not say.
pub fn l2_bytes() -> usize {
    static KIB: LazyLock<u32> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        #[allow(unused_unsafe, reason = "newer compilers know that it is safe")]
        // SAFETY: every x86-64 CPU has the instruction, and this leaf of it.
        return unsafe { std::arch::x86_64::__cpuid(0x8000_0006) }.ecx >> 16;
        #[cfg(not(target_arch = "x86_64"))]
        0
    });
    if *KIB == 0 { 1 << 20 } else { *KIB as usize * 1024 }
}

/// Compiles `$body` once per instruction set and runs the active one, with `$simd` as its token.
/// Only what is inlined into the body gets the instructions, hence the many `#[inline(always)]`.
macro_rules! vectorized {
    (|$simd:ident| $body:expr) => {
        match $crate::kernels::isa::Isa::active() {
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::isa::Isa::Avx512($simd, _) => vectorized!(@with $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::isa::Isa::Avx512F($simd, _) | $crate::kernels::isa::Isa::Avx2($simd) => {
                vectorized!(@with $simd, $body)
            }
            #[cfg(target_arch = "aarch64")]
            $crate::kernels::isa::Isa::Neon($simd) => vectorized!(@with $simd, $body),
            $crate::kernels::isa::Isa::Portable($simd) => vectorized!(@with $simd, $body),
        }
    };
    (@with $simd:ident, $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}

/// The native vector of an instruction set.
pub type Vector<S> = <S as Simd>::f32s;

/// The floats in a native vector.
pub const fn lanes<S: Simd>() -> usize {
    Vector::<S>::LEN
}

/// One vector's worth of positions in a row. The last of a row may be short.
#[derive(Clone, Copy)]
pub struct Span<S> {
    pub simd: S,
    pub start: usize,
    pub len: usize,
}

impl<S: Simd> Span<S> {
    #[inline(always)]
    pub fn splat(self, value: f32) -> Vector<S> {
        Vector::<S>::splat(self.simd, value)
    }

    /// The span that lies `offset` further on.
    #[inline(always)]
    pub fn after(self, offset: usize) -> Self {
        Self { start: self.start + offset, ..self }
    }

    #[inline(always)]
    pub fn load(self, row: &[f32]) -> Vector<S> {
        self.load_or(row, 0.0)
    }

    /// Loads with `fill` in the lanes past a short span's end.
    #[inline(always)]
    pub fn load_or(self, row: &[f32], fill: f32) -> Vector<S> {
        let values = &row[self.start..][..self.len];
        if self.len == lanes::<S>() {
            return Vector::<S>::from_slice(self.simd, values);
        }
        partial::load(self.simd, values, fill)
    }

    #[inline(always)]
    pub fn store(self, row: &mut [f32], vector: Vector<S>) {
        let values = &mut row[self.start..][..self.len];
        if self.len == lanes::<S>() {
            return values.copy_from_slice(vector.as_slice());
        }
        partial::store(self.simd, values, vector)
    }
}

/// Runs `$body` for each [`Span`] of a row of `$len` floats. Whole spans get their own copy of the
/// body, in which the length is a constant.
macro_rules! for_spans {
    ($simd:expr, $len:expr, |$span:ident| $body:expr) => {{
        let (simd, len): (_, usize) = ($simd, $len);
        let lanes = $crate::kernels::isa::lanes_of(simd);
        for index in 0..len / lanes {
            let $span = $crate::kernels::isa::Span { simd, start: index * lanes, len: lanes };
            $body;
        }
        if len % lanes > 0 {
            let $span =
                $crate::kernels::isa::Span { simd, start: len - len % lanes, len: len % lanes };
            $body;
        }
    }};
}

#[inline(always)]
pub fn lanes_of<S: Simd>(_: S) -> usize {
    lanes::<S>()
}
