//! The vectors that the register tile computes with, for each instruction set and number format.

use fearless_simd::prelude::*;

use super::partial;
use super::vector::{Vector, lanes};

/// The two halves of each bf16 pair in a vector.
pub struct Unpaired<V> {
    pub earlier: V,
    pub later: V,
}

/// A token for the few operations of a tile. Holding one proves that the CPU has its instructions.
pub trait Registers: Copy {
    type Vector: Copy;
    const LANES: usize;
    /// Vectors across a panel: four with the 32 registers of AVX-512 and NEON, and two with 16.
    const PANEL_VECTORS: usize;

    /// Runs `body` with the instructions enabled in whatever is inlined into it.
    fn enable(self, body: impl FnOnce());

    fn splat(self, value: f32) -> Self::Vector;

    /// # Safety
    /// `first` must lead to a whole vector of floats.
    #[expect(unsafe_code)]
    unsafe fn load(self, first: *const f32) -> Self::Vector;

    /// # Safety
    /// As for [`Self::load`].
    #[expect(unsafe_code)]
    unsafe fn store(self, first: *mut f32, vector: Self::Vector);

    /// Loads `count` floats, fewer than the lanes, and then zeros.
    ///
    /// # Safety
    /// `first` must lead to that many.
    #[expect(unsafe_code)]
    unsafe fn load_first(self, first: *const f32, count: usize) -> Self::Vector;

    /// # Safety
    /// As for [`Self::load_first`].
    #[expect(unsafe_code)]
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: Self::Vector);

    /// `left * right + sum`.
    fn multiply_add(
        self,
        left: Self::Vector,
        right: Self::Vector,
        sum: Self::Vector,
    ) -> Self::Vector;

    /// The earlier and the later numbers of bf16 pairs, as floats.
    fn unpair(self, pairs: Self::Vector) -> Unpaired<Self::Vector>;

    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    #[inline(always)]
    fn panel_width(self) -> usize {
        Self::PANEL_VECTORS * Self::LANES
    }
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
    #[expect(unsafe_code)]
    unsafe fn load(self, first: *const f32) -> Vector<S> {
        let mut vector = Vector::<S>::splat(self, 0.0);
        // SAFETY: the caller's promise.
        unsafe { first.copy_to_nonoverlapping(vector.as_mut_slice().as_mut_ptr(), Self::LANES) };
        vector
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn store(self, first: *mut f32, vector: Vector<S>) {
        // SAFETY: the caller's promise.
        unsafe { first.copy_from_nonoverlapping(vector.as_slice().as_ptr(), Self::LANES) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn load_first(self, first: *const f32, count: usize) -> Vector<S> {
        // SAFETY: the caller's promise.
        partial::load(self, unsafe { std::slice::from_raw_parts(first, count) }, 0.0)
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: Vector<S>) {
        // SAFETY: the caller's promise.
        partial::store(self, unsafe { std::slice::from_raw_parts_mut(first, count) }, vector)
    }

    #[inline(always)]
    fn multiply_add(self, left: Vector<S>, right: Vector<S>, sum: Vector<S>) -> Vector<S> {
        left.mul_add(right, sum)
    }

    #[inline(always)]
    fn unpair(self, pairs: Vector<S>) -> Unpaired<Vector<S>> {
        let bits = pairs.to_bits();
        Unpaired {
            earlier: Vector::<S>::from_bits(bits << 16),
            later: Vector::<S>::from_bits(bits & 0xffff_0000),
        }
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
    #[expect(unsafe_code)]
    unsafe fn load(self, first: *const f32) -> R::Vector {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.load(first) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn store(self, first: *mut f32, vector: R::Vector) {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.store(first, vector) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn load_first(self, first: *const f32, count: usize) -> R::Vector {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.load_first(first, count) }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn store_first(self, first: *mut f32, count: usize, vector: R::Vector) {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.store_first(first, count, vector) }
    }

    #[inline(always)]
    fn multiply_add(self, left: R::Vector, right: R::Vector, sum: R::Vector) -> R::Vector {
        let (left, right) = (self.unpair(left), self.unpair(right));
        let sum = self.0.multiply_add(left.later, right.later, sum);
        self.0.multiply_add(left.earlier, right.earlier, sum)
    }

    #[inline(always)]
    fn unpair(self, pairs: R::Vector) -> Unpaired<R::Vector> {
        self.0.unpair(pairs)
    }
}
