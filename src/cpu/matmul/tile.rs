//! The register tile: the inner loop of every matrix product.

use super::Format;
use crate::cpu::memory::{LINE, Lookahead, Rows, prefetch};
use crate::cpu::setup::setup;
use crate::cpu::simd::{EmulatedPairs, Registers};

/// The rows of a full tile. On NEON each row's factor stays in a register beside the sums, and with six
/// rows the compiler spills some to the stack.
pub const TILE_ROWS: usize = if cfg!(target_arch = "aarch64") { 5 } else { 6 };
/// Steps of the depth in one iteration of the inner loop.
pub const UNROLLED: usize = 4;
/// The vectors across a tile of one row.
const ONE_ROW_VECTORS: usize = 8;

/// The floats in one of a tile's vectors.
pub fn tile_lanes() -> usize {
    with_registers!(setup().isa, |registers| registers.lanes())
}

/// The operands of `out = start + left * right` for a few rows, where `right` is some panels. The
/// floats of a row of `left` lie `STEP` apart.
pub struct Strip<const STEP: usize> {
    pub out: Rows,
    pub start: Option<Rows>,
    pub left: Rows,
    pub panel: *const f32,
    pub panel_stride: usize,
    pub depth: usize,
    /// How far from each panel lies what to prefetch meanwhile: `1 / UNROLLED` as much as is read.
    pub ahead: isize,
    /// Whether tiles of several panels go from right to left.
    pub backwards: bool,
}

impl<const STEP: usize> Strip<STEP> {
    /// Computes `rows` by `cols` results, and prefetches from `soon` meanwhile.
    ///
    /// # Panics
    /// Unless `rows` is from 1 to [`TILE_ROWS`].
    ///
    /// # Safety
    /// `out` and any `start` must hold `rows` by `cols` floats, `left` `rows` by `depth`, and each
    /// panel that `cols` reaches `depth` rows. Only `start` may overlap `out`.
    #[expect(unsafe_code)]
    pub unsafe fn run(&self, format: Format, rows: usize, cols: usize, soon: &mut Lookahead) {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            if format == Format::F32 {
                return with_registers!(setup().isa, |floats| self.with(floats, rows, cols, soon));
            }
            #[cfg(target_arch = "x86_64")]
            if let Some(pairs) = setup().bf16 {
                return self.with(pairs, rows, cols, soon);
            }
            with_registers!(setup().isa, |floats| self.with(
                EmulatedPairs(floats),
                rows,
                cols,
                soon
            ))
        }
    }

    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn with<R: Registers>(
        &self,
        registers: R,
        rows: usize,
        cols: usize,
        soon: &mut Lookahead,
    ) {
        let strip = self;
        // SAFETY: the caller's promise, passed on. Few rows take several panels at once, so that
        // enough sums are in flight to hide the latency of a multiply-add.
        unsafe {
            match rows {
                1 => Tiles::<R, 1, STEP> { strip, registers }.across::<ONE_ROW_VECTORS>(cols, soon),
                2 => Tiles::<R, 2, STEP> { strip, registers }.across::<4>(cols, soon),
                3 => Tiles::<R, 3, STEP> { strip, registers }.across::<0>(cols, soon),
                4 => Tiles::<R, 4, STEP> { strip, registers }.across::<0>(cols, soon),
                5 => Tiles::<R, 5, STEP> { strip, registers }.across::<0>(cols, soon),
                6 if const { TILE_ROWS == 6 } => {
                    Tiles::<R, 6, STEP> { strip, registers }.across::<0>(cols, soon)
                }
                _ => panic!("a strip has 1 to {TILE_ROWS} rows, not {rows}"),
            }
        }
    }
}

/// A strip of `ROWS` rows. Every method is unsafe as [`Strip::run`] is.
///
/// The strip is borrowed, not copied. A copy would be written after the last tile's results, and the
/// next tile could not read it until those had left the store buffer.
struct Tiles<'a, R, const ROWS: usize, const STEP: usize> {
    strip: &'a Strip<STEP>,
    registers: R,
}

impl<R: Registers, const ROWS: usize, const STEP: usize> Tiles<'_, R, ROWS, STEP> {
    /// Covers the columns with tiles of `WIDE` vectors, if not 0, and then of up to one panel.
    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn across<const WIDE: usize>(self, cols: usize, soon: &mut Lookahead) {
        let (lanes, width, mut col) = (R::LANES, R::PANEL_VECTORS * R::LANES, 0);
        // SAFETY: each tile lies within `cols`, and starts a panel.
        unsafe {
            // A constant condition keeps the compiler from building tiles that never run.
            if const { WIDE > 0 } {
                let count = cols / (WIDE * lanes);
                for index in 0..count {
                    let index = if self.strip.backwards { count - 1 - index } else { index };
                    self.tile::<WIDE>(index * WIDE * lanes, lanes, soon);
                }
                col = count * WIDE * lanes;
            }
            if const { WIDE > 4 && R::PANEL_VECTORS < 4 } && col + 4 * lanes <= cols {
                self.tile::<4>(col, lanes, soon);
                col += 4 * lanes;
            }
            while col < cols {
                self.panel(col, width.min(cols - col), soon);
                col += width;
            }
        }
    }

    /// The first `cols` of the panel that starts at `col`.
    #[inline(always)]
    #[expect(unsafe_code)]
    unsafe fn panel(&self, col: usize, cols: usize, soon: &mut Lookahead) {
        let vectors = cols.div_ceil(R::LANES);
        let last = cols - (vectors - 1) * R::LANES;
        // SAFETY: the caller's promise, passed on.
        unsafe {
            match vectors {
                1 => self.tile::<1>(col, last, soon),
                _ if const { R::PANEL_VECTORS == 2 } => self.tile::<2>(col, last, soon),
                2 => self.tile::<2>(col, last, soon),
                3 => self.tile::<3>(col, last, soon),
                _ => self.tile::<4>(col, last, soon),
            }
        }
    }

    /// Each tile is a function of its own, so that nothing else competes for its registers.
    #[inline(never)]
    #[expect(unsafe_code)]
    unsafe fn tile<const VECTORS: usize>(&self, col: usize, last: usize, soon: &mut Lookahead) {
        self.registers.enable(
            #[inline(always)]
            // SAFETY: the caller's promise, passed on.
            || unsafe { self.multiply::<VECTORS>(col, last, soon) },
        );
    }

    /// Every result is one chain of multiply-adds from its start, whatever the tile's shape. The
    /// last vector has `last` columns of results.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices also address memory")]
    #[expect(unsafe_code)]
    unsafe fn multiply<const VECTORS: usize>(&self, col: usize, last: usize, soon: &mut Lookahead) {
        let Strip { out, start, left, panel, panel_stride, depth, ahead, .. } = *self.strip;
        let registers = self.registers;
        let (lanes, per_panel) = (R::LANES, R::PANEL_VECTORS);
        let (out, start) = (out.from(0, col), start.map(|start| start.from(0, col)));
        let panel = panel.wrapping_add(col / (per_panel * lanes) * panel_stride);
        let is_whole = |v: usize| v + 1 < VECTORS || last == lanes;
        let zero = registers.splat(0.0);
        let mut sums = [[zero; VECTORS]; ROWS];
        // Hiding that the rows' pointers are related makes the compiler keep each in a register, and
        // use one index for all. Otherwise it works them out again in every iteration.
        let left = std::hint::black_box(left.starts::<ROWS>());
        // SAFETY: the caller vouches for these rows and columns of each operand, and for whole panels.
        unsafe {
            if let Some(start) = start {
                for row in 0..ROWS {
                    for v in 0..VECTORS {
                        let first = start.at(row, v * lanes);
                        sums[row][v] = if is_whole(v) {
                            registers.load(first)
                        } else {
                            registers.load_first(first, last)
                        };
                    }
                }
            }
            // The next tile's results, which it may read before anything else.
            for row in 0..ROWS {
                for line in (VECTORS * lanes..2 * VECTORS * lanes).step_by(LINE) {
                    prefetch(out.at(row, line));
                }
            }
            let busy = !soon.is_done();
            for iteration in 0..depth / UNROLLED {
                if busy {
                    soon.fetch((per_panel * lanes).div_ceil(LINE));
                }
                // An iteration reads `UNROLLED` rows of a panel, and asks for one row's worth. A single
                // row waits for its loads, so it has no time to spare.
                for line in (0..if ROWS > 1 { per_panel * lanes } else { 0 }).step_by(LINE) {
                    prefetch(
                        panel
                            .wrapping_offset(ahead)
                            .wrapping_add(iteration * per_panel * lanes + line),
                    );
                }
                for k in 0..UNROLLED {
                    Self::add_products(
                        registers,
                        &mut sums,
                        left,
                        panel,
                        panel_stride,
                        iteration * UNROLLED + k,
                    );
                }
            }
            for k in depth - depth % UNROLLED..depth {
                Self::add_products(registers, &mut sums, left, panel, panel_stride, k);
            }
            for row in 0..ROWS {
                for v in 0..VECTORS {
                    let first = out.at(row, v * lanes);
                    if is_whole(v) {
                        registers.store(first, sums[row][v])
                    } else {
                        registers.store_first(first, last, sums[row][v])
                    }
                }
            }
        }
    }

    /// Adds column `k` of the left side times row `k` of the right.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices also address memory")]
    #[expect(unsafe_code)]
    unsafe fn add_products<const VECTORS: usize>(
        registers: R,
        sums: &mut [[R::Vector; VECTORS]; ROWS],
        left: [*mut f32; ROWS],
        panel: *const f32,
        panel_stride: usize,
        k: usize,
    ) {
        let (lanes, per_panel) = (R::LANES, R::PANEL_VECTORS);
        let mut right = [registers.splat(0.0); VECTORS];
        // SAFETY: `k` is below the depth that the caller vouches for.
        unsafe {
            for v in 0..VECTORS {
                let panel = panel.add(v / per_panel * panel_stride);
                right[v] = registers.load(panel.add((k * per_panel + v % per_panel) * lanes));
            }
            for row in 0..ROWS {
                let left = registers.splat(*left[row].add(k * STEP));
                for v in 0..VECTORS {
                    sums[row][v] = registers.multiply_add(left, right[v], sums[row][v]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::memory::MatMut;

    #[test]
    #[cfg_attr(target_arch = "aarch64", should_panic = "a strip has 1 to 5 rows, not 0")]
    #[cfg_attr(not(target_arch = "aarch64"), should_panic = "a strip has 1 to 6 rows, not 0")]
    fn a_strip_of_no_rows_is_refused() {
        let nothing = MatMut::new(&mut [], 0, 0).raw();
        let (out, left, panel) = (nothing, nothing, std::ptr::null());
        let strip = Strip::<1> {
            out,
            start: None,
            left,
            panel,
            panel_stride: 0,
            depth: 0,
            ahead: 0,
            backwards: false,
        };
        // SAFETY: with no rows and no depth, the operands need hold nothing.
        #[expect(unsafe_code)]
        unsafe {
            strip.run(Format::F32, 0, 1, &mut Lookahead::default())
        };
    }
}
