//! The register tile in int8.

use super::block::Block;
use super::column::{Column, GROUP};
use crate::cpu::matmul::tile::TILE_ROWS;
use crate::cpu::memory::{LINE, Rows, prefetch};
use crate::cpu::simd::{Bits, Quads, Registers};
use crate::parts::even_parts;

/// The vectors across a tile of one or two rows, which needs that many sums in flight.
const WIDE: usize = 4;
/// The tiles of a panel that each prefetch a part of the next panel.
const FETCHERS: usize = 4;

/// Each panel stays in the nearest cache while all the rows pass over it.
pub fn multiply<Q: Quads>(quads: Q, mut block: Block) {
    block.check();
    let (rows, cols, panel_stride) = (block.out.rows(), block.out.cols(), block.panel_stride());
    let (out, left, width) = (block.out.raw(), block.left.raw(), quads.floats().panel_width());
    let tile_at = |row: usize, col: usize, most_cols: usize, ahead: usize| Tile {
        quads,
        out: out.from(row, col),
        cols: most_cols.min(cols - col),
        bias: block.bias.map(|bias| bias[col..].as_ptr()),
        left: left.from(row, 0),
        panel: block.panels[col / width * panel_stride..].as_ptr(),
        panel_stride,
        column: block.column,
        ahead,
    };
    let wide_cols = WIDE * Q::Floats::LANES;
    let wide_tiles = if matches!(rows, 1 | 2) { cols / wide_cols } else { 0 };
    // SAFETY: the block has been checked, and each tile lies in it and starts a panel.
    #[expect(unsafe_code)]
    unsafe {
        for index in 0..wide_tiles {
            let index = if block.backwards { wide_tiles - 1 - index } else { index };
            let tile = tile_at(0, index * wide_cols, wide_cols, 0);
            if rows == 1 { tile.run::<1, WIDE>() } else { tile.run::<2, WIDE>() }
        }
        let first_fetcher = rows.div_ceil(TILE_ROWS).saturating_sub(FETCHERS);
        for col in (wide_tiles * wide_cols..cols).step_by(width) {
            for (index, rows) in even_parts(rows, TILE_ROWS).enumerate() {
                let fetch = |part: usize| panel_stride + part * panel_stride / FETCHERS;
                let ahead = index.checked_sub(first_fetcher).map_or(0, fetch);
                let tile = tile_at(rows.start, col, width, ahead);
                if const { Q::Floats::PANEL_VECTORS == 2 } {
                    tile.run_rows::<2>(rows.len())
                } else {
                    tile.run_rows::<4>(rows.len())
                }
            }
        }
    }
}

/// A few rows by a few vectors of the result. Its unsafe methods have one condition: the operands hold
/// its rows, and whole panels for its vectors.
struct Tile<Q> {
    quads: Q,
    out: Rows,
    /// The columns that are stored.
    cols: usize,
    bias: Option<*const f32>,
    left: Rows,
    panel: *const f32,
    panel_stride: usize,
    column: Column,
    /// How far from `panel` lies what to prefetch meanwhile.
    ahead: usize,
}

type Sums<Q, const ROWS: usize, const VECTORS: usize> = [[Bits<Q>; VECTORS]; ROWS];

#[allow(clippy::needless_range_loop, reason = "the indices also address memory")]
#[expect(unsafe_code)]
impl<Q: Quads> Tile<Q> {
    #[inline(always)]
    unsafe fn run_rows<const VECTORS: usize>(&self, rows: usize) {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            match rows {
                1 => self.run::<1, VECTORS>(),
                2 => self.run::<2, VECTORS>(),
                3 => self.run::<3, VECTORS>(),
                4 => self.run::<4, VECTORS>(),
                5 => self.run::<5, VECTORS>(),
                6 if const { TILE_ROWS == 6 } => self.run::<6, VECTORS>(),
                _ => panic!("a tile has 1 to {TILE_ROWS} rows, not {rows}"),
            }
        }
    }

    /// Each shape is a function of its own, so that nothing else competes for its registers.
    #[inline(never)]
    unsafe fn run<const ROWS: usize, const VECTORS: usize>(&self) {
        self.quads.enable(
            #[inline(always)]
            // SAFETY: the caller's promise, passed on.
            || unsafe { self.finish(&self.sum::<ROWS, VECTORS>()) },
        );
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize, const VECTORS: usize>(&self) -> Sums<Q, ROWS, VECTORS> {
        let (floats, column) = (self.quads.floats(), self.column);
        let width = floats.panel_width();
        let left = self.left.starts::<ROWS>();
        for row in 0..ROWS {
            for line in (width..2 * width).step_by(LINE) {
                prefetch(self.out.at(row, line));
            }
        }
        let mut sums = [[floats.splat(0.0); VECTORS]; ROWS];
        // SAFETY: the caller's promise. Every place is in the column.
        unsafe {
            if !Q::HAS_SHORT_SUMS && !Q::IS_LEFT_SIGNED {
                sums = [self.load(Column::CORRECTION); ROWS];
            }
            for group in 0..column.quads.div_ceil(GROUP) {
                let share = GROUP / FETCHERS * width;
                for line in (0..if ROWS > 2 { share } else { 0 }).step_by(LINE) {
                    prefetch(self.panel.wrapping_add(self.ahead + group * share + line));
                }
                self.add_group(&mut sums, left, group);
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn add_group<const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: &mut Sums<Q, ROWS, VECTORS>,
        left: [*mut f32; ROWS],
        group: usize,
    ) {
        let quads = group * GROUP..self.column.quads.min((group + 1) * GROUP);
        // SAFETY: the caller's promise, passed on.
        unsafe {
            if !Q::HAS_SHORT_SUMS {
                for quad in quads {
                    self.add_products(sums, left, quad);
                }
                return;
            }
            let corrections = self.load::<VECTORS>(self.column.group_corrections().start + group);
            let mut short = [corrections; ROWS];
            for quad in quads {
                self.add_products(&mut short, left, quad);
            }
            for row in 0..ROWS {
                for v in 0..VECTORS {
                    sums[row][v] = self.quads.add_short_sums(short[row][v], sums[row][v]);
                }
            }
            // This keeps the long sums in memory, and so leaves the registers to the short ones.
            std::hint::black_box(sums);
        }
    }

    #[inline(always)]
    unsafe fn add_products<const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: &mut Sums<Q, ROWS, VECTORS>,
        left: [*mut f32; ROWS],
        quad: usize,
    ) {
        // SAFETY: the caller's promise. The quad is in the column.
        unsafe {
            let right: [_; VECTORS] = self.load(self.column.first_quad() + quad);
            for row in 0..ROWS {
                let left = self.quads.floats().splat(*left[row].add(quad));
                for v in 0..VECTORS {
                    sums[row][v] = self.quads.multiply_add(left, right[v], sums[row][v]);
                }
            }
        }
    }

    /// The float at `place` of each of the tile's columns.
    #[inline(always)]
    unsafe fn load<const VECTORS: usize>(&self, place: usize) -> [Bits<Q>; VECTORS] {
        let (lanes, per_panel) = (Q::Floats::LANES, Q::Floats::PANEL_VECTORS);
        let mut vectors = [self.quads.floats().splat(0.0); VECTORS];
        for v in 0..VECTORS {
            let offset =
                v / per_panel * self.panel_stride + (place * per_panel + v % per_panel) * lanes;
            // SAFETY: the caller's promise.
            vectors[v] = unsafe { self.quads.floats().load(self.panel.add(offset)) };
        }
        vectors
    }

    /// As [`Block::finish`], with the same bits.
    #[inline(always)]
    unsafe fn finish<const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: &Sums<Q, ROWS, VECTORS>,
    ) {
        let (floats, lanes) = (self.quads.floats(), Q::Floats::LANES);
        let zero = floats.splat(0.0);
        // SAFETY: the caller's promise. Only `cols` are read from the bias and written.
        unsafe {
            let scales: [_; VECTORS] = self.load(Column::SCALE);
            for v in 0..VECTORS {
                let count = self.cols.saturating_sub(v * lanes).min(lanes);
                if count == 0 {
                    break;
                }
                let start = match self.bias {
                    Some(bias) if count == lanes => floats.load(bias.add(v * lanes)),
                    Some(bias) => floats.load_first(bias.add(v * lanes), count),
                    None => zero,
                };
                for row in 0..ROWS {
                    let row_scale = floats.splat(*self.left.at(row, self.column.left_quads()));
                    let sums = self.quads.to_floats(sums[row][v]);
                    let scaled = floats.multiply_add(sums, scales[v], zero);
                    let result = floats.multiply_add(scaled, row_scale, start);
                    if count == lanes {
                        floats.store(self.out.at(row, v * lanes), result)
                    } else {
                        floats.store_first(self.out.at(row, v * lanes), count, result)
                    }
                }
            }
        }
    }
}
