//! The vectors that the register tile computes with, for each instruction set and number format.

use fearless_simd::prelude::*;

use super::isa::{Vector, lanes};
use super::partial;

/// A token for the few operations of a tile. Holding one proves that the CPU has its instructions.
pub trait Registers: Copy {
    type Vector: Copy;
    const LANES: usize;
    /// Vectors across a panel: 24 sums fit in the 32 registers of AVX-512 and NEON, and 12 in 16.
    const PANEL_VECTORS: usize;

    /// Runs `body` with the instructions enabled in whatever is inlined into it.
    fn enable(self, body: impl FnOnce());

    fn splat(self, value: f32) -> Self::Vector;

    /// # Safety
    /// `first` must lead to a whole vector of floats.
    unsafe fn load(self, first: *const f32) -> Self::Vector;

    /// # Safety
    /// As for [`Self::load`].
    unsafe fn store(self, first: *mut f32, vector: Self::Vector);

    /// Loads `count` floats, fewer than the lanes, and then zeros.
    ///
    /// # Safety
    /// `first` must lead to that many.
    unsafe fn load_first(self, first: *const f32, count: usize) -> Self::Vector;

    /// # Safety
    /// As for [`Self::load_first`].
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: Self::Vector);

    /// `left * right + sum`.
    fn multiply_add(self, operands: [Self::Vector; 3]) -> Self::Vector;

    /// The earlier and the later numbers of [bf16 pairs](super::bf16), as floats.
    fn unpair(self, pairs: Self::Vector) -> [Self::Vector; 2];

    #[inline(always)]
    fn panel_width(self) -> usize {
        Self::PANEL_VECTORS * Self::LANES
    }
}

/// Evaluates `$body` with `$registers` as the token for f32 on the active instruction set.
macro_rules! with_registers {
    (|$registers:ident| $body:expr) => {{
        use $crate::kernels::isa::Isa;
        match Isa::active() {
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

impl<S: Simd> Registers for S {
    type Vector = Vector<S>;
    const LANES: usize = lanes::<S>();
    const PANEL_VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        self.vectorize(body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Vector<S> {
        Vector::<S>::splat(self, value)
    }

    #[inline(always)]
    unsafe fn load(self, first: *const f32) -> Vector<S> {
        let mut vector = Vector::<S>::splat(self, 0.0);
        // SAFETY: the caller's promise.
        unsafe { first.copy_to_nonoverlapping(vector.as_mut_slice().as_mut_ptr(), Self::LANES) };
        vector
    }

    #[inline(always)]
    unsafe fn store(self, first: *mut f32, vector: Vector<S>) {
        // SAFETY: the caller's promise.
        unsafe { first.copy_from_nonoverlapping(vector.as_slice().as_ptr(), Self::LANES) }
    }

    #[inline(always)]
    unsafe fn load_first(self, first: *const f32, count: usize) -> Vector<S> {
        // SAFETY: the caller's promise.
        partial::load(self, unsafe { std::slice::from_raw_parts(first, count) }, 0.0)
    }

    #[inline(always)]
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: Vector<S>) {
        // SAFETY: the caller's promise.
        partial::store(self, unsafe { std::slice::from_raw_parts_mut(first, count) }, vector)
    }

    #[inline(always)]
    fn multiply_add(self, [left, right, sum]: [Vector<S>; 3]) -> Vector<S> {
        left.mul_add(right, sum)
    }

    #[inline(always)]
    fn unpair(self, pairs: Vector<S>) -> [Vector<S>; 2] {
        let bits = pairs.to_bits();
        [Vector::<S>::from_bits(bits << 16), Vector::<S>::from_bits(bits & 0xffff_0000)]
    }
}

/// Products of bf16 pairs as two f32 multiply-adds, in the order of `vdpbf16ps`.
#[derive(Clone, Copy)]
pub struct EmulatedPairs<R>(pub R);

impl<R: Registers> Registers for EmulatedPairs<R> {
    type Vector = R::Vector;
    const LANES: usize = R::LANES;
    const PANEL_VECTORS: usize = R::PANEL_VECTORS;

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        self.0.enable(body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> R::Vector {
        self.0.splat(value)
    }

    #[inline(always)]
    unsafe fn load(self, first: *const f32) -> R::Vector {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.load(first) }
    }

    #[inline(always)]
    unsafe fn store(self, first: *mut f32, vector: R::Vector) {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.store(first, vector) }
    }

    #[inline(always)]
    unsafe fn load_first(self, first: *const f32, count: usize) -> R::Vector {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.load_first(first, count) }
    }

    #[inline(always)]
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: R::Vector) {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.store_first(first, count, vector) }
    }

    #[inline(always)]
    fn multiply_add(self, [left, right, sum]: [R::Vector; 3]) -> R::Vector {
        let (left, right) = (self.unpair(left), self.unpair(right));
        self.0.multiply_add([left[0], right[0], self.0.multiply_add([left[1], right[1], sum])])
    }

    #[inline(always)]
    fn unpair(self, pairs: R::Vector) -> [R::Vector; 2] {
        self.0.unpair(pairs)
    }
}
