//! Rows taken one vector at a time.

use fearless_simd::{Simd, SimdBase};

use super::partial;
use super::vector::{Vector, lanes};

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

    /// The first span of a row of `len` floats.
    #[inline(always)]
    pub fn first(simd: S, len: usize) -> Self {
        Self { simd, start: 0, len: len.min(lanes::<S>()) }
    }

    /// `vector`, with zeros in the lanes past a short span's end. Those must be finite.
    #[inline(always)]
    pub fn trim(self, vector: Vector<S>) -> Vector<S> {
        if self.len == lanes::<S>() {
            return vector;
        }
        vector * Self { start: 0, ..self }.load(self.splat(1.0).as_slice())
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
        let lanes = $crate::cpu::simd::lanes_of(simd);
        for index in 0..len / lanes {
            let $span = $crate::cpu::simd::Span { simd, start: index * lanes, len: lanes };
            $body;
        }
        if len % lanes > 0 {
            let $span =
                $crate::cpu::simd::Span { simd, start: len - len % lanes, len: len % lanes };
            $body;
        }
    }};
}
