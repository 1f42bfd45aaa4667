//! What the kernels know of this CPU, found once, and the dispatch on its instruction set.

use std::sync::LazyLock;

use super::amx::Amx;
#[cfg(target_arch = "x86_64")]
use super::simd::Avx512Registers;
use super::simd::{Isa, QuadIsa, Registers, lanes_of};
use crate::{Error, Result};

/// The environment variable that names an instruction set to use in place of the fastest.
const FORCE_ISA: &str = "PACKRNN_ISA";
/// Set to 1, it gives bf16's rounding on a CPU without the instructions, more slowly than f32.
const EMULATE_BF16: &str = "PACKRNN_EMULATE_BF16";
/// Set to 1, it gives products in bf16 and int8 to the CPU's AMX unit. Set to `model`, it runs the same
/// code on a plain model of that unit, which is for tests.
const USE_AMX: &str = "PACKRNN_AMX";

/// Compiles `$body` once per instruction set and runs the active one, with `$simd` as its token.
/// Only what is inlined into the body gets the instructions, hence the many `#[inline(always)]`.
macro_rules! vectorized {
    (|$simd:ident| $body:expr) => {
        with_simd!($crate::cpu::setup::setup().isa, |$simd| {
            fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            )
        })
    };
}

pub struct Setup {
    pub isa: Isa,
    /// The floats in a vector.
    pub lanes: usize,
    /// The columns in a panel of a matrix product.
    pub panel_width: usize,
    /// The size of one core's L2 cache.
    pub l2_bytes: usize,
    /// The token for bf16 products, if `isa` is AVX-512 and the CPU has that extension.
    #[cfg(target_arch = "x86_64")]
    pub bf16: Option<Avx512Registers<true>>,
    /// What multiplies in int8.
    pub quads: QuadIsa,
    /// What takes products in bf16 and int8 from the register tile, if that was asked for.
    pub amx: Option<Amx>,
}

#[inline]
pub fn setup() -> &'static Setup {
    static SETUP: LazyLock<Setup> = LazyLock::new(Setup::detect);
    &SETUP
}

impl Setup {
    fn detect() -> Self {
        let isa = requested_isa().unwrap_or_else(|_| Isa::available()[0]);
        Self {
            isa,
            lanes: with_simd!(isa, |simd| lanes_of(simd)),
            panel_width: with_registers!(isa, |registers| registers.panel_width()),
            l2_bytes: reported_l2_bytes().unwrap_or(1 << 20),
            #[cfg(target_arch = "x86_64")]
            bf16: match isa {
                Isa::Avx512(..) | Isa::Avx512F(..) => Avx512Registers::detect(),
                _ => None,
            },
            quads: QuadIsa::available(isa)[0],
            amx: requested_amx().unwrap_or(None),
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
    requested_isa()?;
    Ok(setup().isa.name())
}

/// Why this CPU cannot multiply in bf16, and what to do about it. `None` if it can.
pub fn lacks_bf16() -> Result<Option<String>> {
    requested_amx()?;
    if setup().amx.is_some() {
        return Ok(None);
    }
    #[cfg(target_arch = "x86_64")]
    if setup().bf16.is_some() {
        return Ok(None);
    }
    if std::env::var_os(EMULATE_BF16).is_some_and(|value| value == "1") {
        return Ok(None);
    }
    Ok(Some(format!(
        "bf16 needs AVX-512 with its bf16 extension, which this CPU's `{}` kernels lack; \
         use f32, or set {EMULATE_BF16}=1 for the same rounding at less than f32's speed",
        instruction_set()?
    )))
}

/// Why bf16 is slower than f32 on this CPU, which does not [lack](lacks_bf16) it. `None` if it is not.
pub fn why_bf16_is_slow() -> Option<String> {
    match setup().amx {
        Some(Amx::Model) => return Some(format!("{USE_AMX}=model runs it on a model of AMX")),
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        Some(Amx::Hardware(_)) => return None,
        None => {}
    }
    #[cfg(target_arch = "x86_64")]
    if setup().bf16.is_some() {
        return is_intel().then(|| {
            format!(
                "Intel's vector units gain nothing from it, and the rounding takes time. If the CPU has AMX, \
                 {USE_AMX}=1 uses that, but its code has never run on real hardware"
            )
        });
    }
    Some(format!("{EMULATE_BF16}=1 gives only its rounding"))
}

pub fn requested_amx() -> Result<Option<Amx>> {
    let Some(value) = std::env::var_os(USE_AMX) else { return Ok(None) };
    match value.to_str() {
        Some("" | "0") => Ok(None),
        Some("model") => Ok(Some(Amx::Model)),
        Some("1") => Amx::hardware().map(Some).ok_or_else(|| {
            Error::device(format!(
                "{USE_AMX}=1 needs a CPU with AMX, and Linux 5.16 or later to allow its use; unset it"
            ))
        }),
        _ => Err(Error::invalid(USE_AMX, "0, 1 or model", value.display())),
    }
}

#[cfg(target_arch = "x86_64")]
fn is_intel() -> bool {
    // SAFETY: every x86-64 CPU has the instruction, and this leaf of it.
    #[allow(unsafe_code, unused_unsafe, reason = "newer compilers know that it is safe")]
    let vendor = unsafe { std::arch::x86_64::__cpuid(0) };
    [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"GenuineIntel"
}

fn requested_isa() -> Result<Isa> {
    let available = Isa::available();
    let Some(name) = std::env::var_os(FORCE_ISA).filter(|name| !name.is_empty()) else {
        return Ok(available[0]);
    };
    available.iter().copied().find(|isa| name == isa.name()).ok_or_else(|| {
        let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
        let expected = format!("one that this CPU has ({})", names.join(", "));
        Error::invalid(FORCE_ISA, expected, name.display())
    })
}

#[cfg(target_arch = "x86_64")]
fn reported_l2_bytes() -> Option<usize> {
    // SAFETY: every x86-64 CPU has the instruction, and this leaf of it.
    #[allow(unsafe_code, unused_unsafe, reason = "newer compilers know that it is safe")]
    let kib = unsafe { std::arch::x86_64::__cpuid(0x8000_0006) }.ecx >> 16;
    (kib > 0).then_some(kib as usize * 1024)
}

#[cfg(not(target_arch = "x86_64"))]
fn reported_l2_bytes() -> Option<usize> {
    None
}
