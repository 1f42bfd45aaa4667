//! Prefetching, spread over a product's inner loop so that arithmetic hides the wait for memory.

use super::{LINE, Mat, Rows, SharedMat};

/// Asks for a cache line to be brought into L2.
#[inline(always)]
#[allow(unused_variables, reason = "stable Rust has the instruction on x86 only")]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, so any address will do.
    #[expect(unsafe_code)]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    }
}

/// Asks for the start of a row that lies anywhere. The hardware follows a longer one by itself.
#[inline]
pub fn prefetch_row(row: &[f32]) {
    const MOST_LINES: usize = 32;
    for line in row.chunks(LINE).take(MOST_LINES) {
        prefetch(line.as_ptr());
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

impl Region {
    fn new(starts: Rows, rows: usize, cols: usize) -> Self {
        let (first, second) = (starts.at(0, 0).addr(), starts.at(1, 0).addr());
        let rows = if cols == 0 { 0 } else { rows };
        let row_bytes = cols * size_of::<f32>();
        Self { first, row_bytes, stride_bytes: second.wrapping_sub(first), rows }
    }
}

impl From<Mat<'_>> for Region {
    fn from(matrix: Mat) -> Self {
        Self::new(matrix.raw(), matrix.rows(), matrix.cols())
    }
}

impl From<SharedMat<'_>> for Region {
    fn from(matrix: SharedMat) -> Self {
        Self::new(matrix.raw(), matrix.rows(), matrix.cols())
    }
}

/// A position among the cache lines of some regions, which moves on as they are prefetched.
#[derive(Clone, Copy, Default)]
pub struct Lookahead<'a> {
    /// The addresses of the rest of the current row.
    next: usize,
    end: usize,
    /// The rows of the current region that follow that row.
    region: Region,
    /// The regions that follow the current one.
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
                if let Some(&region) = self.later.split_off_first() {
                    self.region = region;
                }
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
