//! Prefetching, spread over a product's inner loop so that arithmetic hides the wait for memory.

use super::Mat;

/// Floats in a cache line.
pub const LINE: usize = 16;

/// Asks for a cache line to be brought into L2.
#[inline(always)]
#[allow(unused_variables, reason = "stable Rust has the instruction on x86 only")]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, so any address will do.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    }
}

/// Memory that is needed soon. Only its addresses are used, so others may write to it meanwhile.
#[derive(Clone, Copy, Default)]
pub struct Region {
    first: usize,
    row_bytes: usize,
    stride_bytes: usize,
    rows: usize,
}

impl From<Mat<'_>> for Region {
    fn from(matrix: Mat) -> Self {
        let [first, second] = [0, 1].map(|row| matrix.raw().at(row, 0).addr());
        let row_bytes = matrix.cols() * size_of::<f32>();
        let rows = if row_bytes == 0 { 0 } else { matrix.rows() };
        Self { first, row_bytes, stride_bytes: second.wrapping_sub(first), rows }
    }
}

/// A walk over the cache lines of some regions.
#[derive(Clone, Copy, Default)]
pub struct Lookahead<'a> {
    /// The rest of a row.
    next: usize,
    end: usize,
    /// The rows after it.
    region: Region,
    later: &'a [Region],
}

impl<'a> Lookahead<'a> {
    pub fn new(regions: &'a [Region]) -> Self {
        Self { later: regions, ..Self::default() }
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.next >= self.end && self.region.rows == 0 && self.later.is_empty()
    }

    /// Prefetches up to `lines`, but stops at the end of a row.
    #[inline(always)]
    pub fn fetch(&mut self, lines: usize) {
        const LINE_BYTES: usize = LINE * size_of::<f32>();
        if self.next >= self.end {
            let Region { first, row_bytes, stride_bytes, rows } = self.region;
            if rows == 0 {
                self.later.split_off_first().inspect(|&&region| self.region = region);
                return;
            }
            (self.next, self.end) = (first & !(LINE_BYTES - 1), first + row_bytes);
            (self.region.first, self.region.rows) = (first.wrapping_add(stride_bytes), rows - 1);
        }
        for _ in 0..lines {
            prefetch(std::ptr::without_provenance(self.next.min(self.end - 1)));
            self.next += LINE_BYTES;
        }
    }
}
