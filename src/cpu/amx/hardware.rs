//! The real instructions. Stable Rust has no intrinsics for them, and its own code never touches
//! these registers, so they keep their values from one `asm!` to the next. For the same reason no
//! block lists them as clobbered.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;

use super::unit::{Shapes, Unit};

/// Proves that the CPU has the instructions, and that this process may use them.
#[derive(Clone, Copy, Debug)]
pub struct Hardware(());

impl Hardware {
    /// Linux 5.16 and later give the registers to a process that asks for them.
    pub fn request() -> Option<Self> {
        const REQUEST_STATE: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        /// In `edx` of CPUID's leaf 7: the products of bf16, the registers, and the products of bytes.
        const FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;

        // SAFETY: the call takes only numbers. It succeeds only on a CPU with AMX, which has that leaf.
        #[expect(unsafe_code)]
        let is_usable = unsafe {
            libc::syscall(libc::SYS_arch_prctl, REQUEST_STATE, TILE_DATA) == 0
                && __cpuid_count(7, 0).edx & FEATURES == FEATURES
        };
        is_usable.then_some(Self(()))
    }
}

/// What `ldtilecfg` reads.
#[derive(Default)]
#[repr(C, align(64))]
struct Configuration {
    /// 1 is the set of eight registers.
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

const _: () = assert!(size_of::<Configuration>() == 64);

#[expect(unsafe_code)]
impl Unit for Hardware {
    #[inline(always)]
    fn configure(&mut self, shapes: Shapes) {
        let mut configuration = Configuration { palette: 1, ..Configuration::default() };
        for (register, (rows, cols)) in shapes.into_iter().enumerate() {
            configuration.rows[register] = rows as u8;
            configuration.row_bytes[register] = (cols * size_of::<f32>()) as u16;
        }
        // SAFETY: the token proves the instruction, which reads these 64 bytes.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &raw const configuration, options(nostack, readonly))
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        // SAFETY: the token proves the instruction, which touches no memory.
        unsafe { asm!("tilerelease", options(nostack, nomem)) }
    }

    #[inline(always)]
    fn zero<const REGISTER: u8>(&mut self) {
        // SAFETY: as for `release`.
        unsafe { asm!("tilezero tmm{}", const REGISTER, options(nostack, nomem)) }
    }

    #[inline(always)]
    unsafe fn load<const REGISTER: u8>(&mut self, first: *const f32, stride: usize) {
        // SAFETY: the token proves the instruction, and the caller vouches for the floats.
        unsafe {
            asm!(
                "tileloadd tmm{}, [{} + {} * 4]",
                const REGISTER, in(reg) first, in(reg) stride,
                options(nostack, readonly),
            )
        }
    }

    #[inline(always)]
    unsafe fn store<const REGISTER: u8>(&mut self, first: *mut f32, stride: usize) {
        // SAFETY: as for `load`.
        unsafe {
            asm!(
                "tilestored [{} + {} * 4], tmm{}",
                in(reg) first, in(reg) stride, const REGISTER,
                options(nostack),
            )
        }
    }

    #[inline(always)]
    fn multiply_add<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(&mut self) {
        // SAFETY: as for `release`.
        unsafe {
            asm!(
                "tdpbf16ps tmm{}, tmm{}, tmm{}",
                const SUMS, const LEFT, const RIGHT,
                options(nostack, nomem),
            )
        }
    }

    #[inline(always)]
    fn multiply_add_bytes<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(&mut self) {
        // SAFETY: as for `release`.
        unsafe {
            asm!(
                "tdpbusd tmm{}, tmm{}, tmm{}",
                const SUMS, const LEFT, const RIGHT,
                options(nostack, nomem),
            )
        }
    }
}
