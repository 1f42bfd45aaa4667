//! The register tile: the inner loop of every matrix product.

use fearless_simd::prelude::*;

use super::isa::{Vector, lanes};

/// The rows of a full tile.
pub const TILE_ROWS: usize = 6;
/// Steps of the depth in one turn of the inner loop.
pub const UNROLLED: usize = 4;
/// The columns of the widest panel of any instruction set.
const WIDEST_PANEL: usize = 64;

/// Vectors across a panel: 24 sums fit in the 32 registers of AVX-512 and NEON, and 12 in 16.
const fn panel_vectors<S: Simd>() -> usize {
    if lanes::<S>() == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

#[inline(always)]
pub fn panel_width_of<S: Simd>(_: S) -> usize {
    panel_vectors::<S>() * lanes::<S>()
}

/// The operands of `out = start + left * right` for a few rows. Each is a pointer and a stride:
/// between rows, or for `right` between panels.
#[derive(Clone, Copy)]
pub struct Strip {
    pub out: (*mut f32, usize),
    /// Null for zeros.
    pub start: (*const f32, usize),
    pub left: (*const f32, usize),
    pub right: (*const f32, usize),
    pub depth: usize,
    /// How far past each panel lies what to prefetch meanwhile: `1 / UNROLLED` as much as is read.
    pub ahead: usize,
}

impl Strip {
    /// Computes `rows` by `cols` results, for up to [`TILE_ROWS`] rows.
    ///
    /// # Safety
    /// `out` and any `start` must hold `rows` by `cols` floats, `left` `rows` by `depth`, and
    /// `right` `depth` rows of each panel that `cols` reaches. Only `start` may overlap `out`.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(self, simd: S, rows: usize, cols: usize) {
        // SAFETY: the caller's promise, passed on. Few rows take several panels at once, so that
        // enough sums are in flight to hide the latency of a multiply-add.
        unsafe {
            match rows {
                1 => self.across::<S, 1, 8>(simd, cols),
                2 => self.across::<S, 2, 4>(simd, cols),
                3 => self.across::<S, 3, 0>(simd, cols),
                4 => self.across::<S, 4, 0>(simd, cols),
                5 => self.across::<S, 5, 0>(simd, cols),
                _ => self.across::<S, TILE_ROWS, 0>(simd, cols),
            }
        }
    }

    /// Covers the columns with tiles of `WIDE` vectors, if not 0, then of one panel, then with an edge.
    #[inline(always)]
    unsafe fn across<S: Simd, const ROWS: usize, const WIDE: usize>(
        mut self,
        simd: S,
        mut cols: usize,
    ) {
        // SAFETY: each tile lies within the `cols` that remain, and starts a panel.
        unsafe {
            while WIDE > 0 && cols >= WIDE * lanes::<S>() {
                self.tile::<S, ROWS, WIDE>(simd);
                self.advance::<S>(WIDE);
                cols -= WIDE * lanes::<S>();
            }
            while cols >= panel_width_of(simd) {
                self.panel::<S, ROWS>(simd, panel_vectors::<S>());
                self.advance::<S>(panel_vectors::<S>());
                cols -= panel_width_of(simd);
            }
            match cols {
                0 => {}
                _ if cols.is_multiple_of(lanes::<S>()) => {
                    self.panel::<S, ROWS>(simd, cols / lanes::<S>())
                }
                _ => self.edge::<S, ROWS>(simd, cols),
            }
        }
    }

    #[inline(always)]
    fn advance<S: Simd>(&mut self, vectors: usize) {
        self.out.0 = self.out.0.wrapping_add(vectors * lanes::<S>());
        if !self.start.0.is_null() {
            self.start.0 = self.start.0.wrapping_add(vectors * lanes::<S>());
        }
        self.right.0 = self.right.0.wrapping_add(vectors / panel_vectors::<S>() * self.right.1);
    }

    /// A tile whose last vector overhangs the output goes through a copy.
    #[inline(never)]
    unsafe fn edge<S: Simd, const ROWS: usize>(self, simd: S, cols: usize) {
        let mut copy = [[0.0; WIDEST_PANEL]; ROWS];
        let first: *mut f32 = copy.as_mut_ptr().cast();
        let padded = Self { out: (first, WIDEST_PANEL), start: (first, WIDEST_PANEL), ..self };
        // SAFETY: `cols` floats of each row are the caller's, and the copy and the panel are whole.
        unsafe {
            for row in (0..ROWS).filter(|_| !self.start.0.is_null()) {
                first
                    .add(row * WIDEST_PANEL)
                    .copy_from_nonoverlapping(self.start.0.add(row * self.start.1), cols);
            }
            padded.panel::<S, ROWS>(simd, cols.div_ceil(lanes::<S>()));
            for row in 0..ROWS {
                self.out
                    .0
                    .add(row * self.out.1)
                    .copy_from_nonoverlapping(first.add(row * WIDEST_PANEL), cols);
            }
        }
    }

    /// The first `vectors` of one panel.
    #[inline(always)]
    unsafe fn panel<S: Simd, const ROWS: usize>(&self, simd: S, vectors: usize) {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            match vectors.min(panel_vectors::<S>()) {
                1 => self.tile::<S, ROWS, 1>(simd),
                2 => self.tile::<S, ROWS, 2>(simd),
                3 => self.tile::<S, ROWS, 3>(simd),
                _ => self.tile::<S, ROWS, 4>(simd),
            }
        }
    }

    /// Each tile is a function of its own, so that nothing else competes for its registers.
    #[inline(never)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: the caller's promise, passed on.
            || unsafe { self.multiply::<S, ROWS, VECTORS>(simd) },
        );
    }

    /// Every result is one chain of multiply-adds from its start, whatever the tile's shape.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices also address memory")]
    unsafe fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize>(self, simd: S) {
        let (lanes, per_panel) = (lanes::<S>(), panel_vectors::<S>());
        let zero = Vector::<S>::splat(simd, 0.0);
        let mut sums = [[zero; VECTORS]; ROWS];
        // SAFETY: the caller vouches for `ROWS` rows and `VECTORS` whole vectors of each operand.
        unsafe {
            if !self.start.0.is_null() {
                for row in 0..ROWS {
                    for v in 0..VECTORS {
                        sums[row][v] = load(simd, self.start.0.add(row * self.start.1 + v * lanes));
                    }
                }
            }
            // The next tile's results, which it may read before anything else.
            for row in 0..ROWS {
                for line in (VECTORS * lanes..2 * VECTORS * lanes).step_by(16) {
                    prefetch(self.out.0.wrapping_add(row * self.out.1 + line));
                }
            }
            for turn in 0..self.depth / UNROLLED {
                // A turn reads `UNROLLED` rows of a panel, and asks for one row's worth.
                for line in (0..per_panel * lanes).step_by(16) {
                    prefetch(
                        self.right.0.wrapping_add(self.ahead + turn * per_panel * lanes + line),
                    );
                }
                for k in 0..UNROLLED {
                    self.add_products(simd, &mut sums, turn * UNROLLED + k);
                }
            }
            for k in self.depth - self.depth % UNROLLED..self.depth {
                self.add_products(simd, &mut sums, k);
            }
            for row in 0..ROWS {
                for v in 0..VECTORS {
                    let out = self.out.0.add(row * self.out.1 + v * lanes);
                    out.copy_from_nonoverlapping(sums[row][v].as_slice().as_ptr(), lanes);
                }
            }
        }
    }

    /// Adds column `k` of the left side times row `k` of the right.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices also address memory")]
    unsafe fn add_products<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut [[Vector<S>; VECTORS]; ROWS],
        k: usize,
    ) {
        let (lanes, per_panel) = (lanes::<S>(), panel_vectors::<S>());
        let mut right = [Vector::<S>::splat(simd, 0.0); VECTORS];
        // SAFETY: `k` is below the depth that the caller vouches for.
        unsafe {
            for v in 0..VECTORS {
                let panel = self.right.0.add(v / per_panel * self.right.1);
                right[v] = load(simd, panel.add((k * per_panel + v % per_panel) * lanes));
            }
            for row in 0..ROWS {
                let left = Vector::<S>::splat(simd, *self.left.0.add(row * self.left.1 + k));
                for v in 0..VECTORS {
                    sums[row][v] = left.mul_add(right[v], sums[row][v]);
                }
            }
        }
    }
}

/// # Safety
/// `first` must lead to a whole vector of floats.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, first: *const f32) -> Vector<S> {
    let mut vector = Vector::<S>::splat(simd, 0.0);
    // SAFETY: the caller's promise.
    unsafe { first.copy_to_nonoverlapping(vector.as_mut_slice().as_mut_ptr(), lanes::<S>()) };
    vector
}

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
