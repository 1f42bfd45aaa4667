//! Reductions over segments of rows, forward and backward.

use super::elementwise::combine;
use super::picked_rows::{Picked, extreme_rows, sum_rows};
use super::sums::exact_sum;
use crate::Result;
use crate::cpu::memory::{Buffer, Mat, MatBuf, MatMut, prefetch_row};
use crate::cpu::threads::{CHUNK, Threads};
use crate::error::filled_with;
use crate::indices::{NO_ROW, Segments};
use crate::primitives::{Binary, Extreme, Reduction};

/// The traffic for one segment's row of the result, on average.
fn cost(segments: Segments, cols: usize) -> usize {
    cols * (1 + segments.rows.len() / segments.count().max(1))
}

/// Calls `fill` with each segment's number and its row of `out`.
fn for_segments(
    threads: Threads,
    out: MatMut,
    segments: Segments,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) {
    let cost = cost(segments, out.cols());
    threads.for_costly_rows(out, cost, fill);
}

/// Each segment's sum of rows, each row times its place's factor.
pub fn weighted_sums(threads: Threads, out: MatMut, x: Mat, segments: Segments, factors: &[f32]) {
    for_segments(threads, out, segments, |segment, out| {
        if let Some(&soon) = segments.rows.get(segments.places(segment).end + 1) {
            prefetch_row(x.row(soon));
        }
        sum_rows(out, x, segments.members(segment), Some(&factors[segments.places(segment)]))
    });
}

/// The sum of all the elements in each segment's rows, taken in f64.
pub fn totals(out: &mut [f32], x: Mat, segments: Segments) {
    for (segment, out) in out.iter_mut().enumerate() {
        let rows = segments.members(segment).iter();
        *out = rows.fold(0.0, |total, &row| total + exact_sum(x.row(row))) as f32;
    }
}

/// Each segment's largest or smallest value in each column, after any `factors` on the places. Returns
/// the winners: for each element of `out`, the place of the row that it came from.
pub fn extremes(
    threads: Threads,
    out: &mut [f32],
    x: Mat,
    segments: Segments,
    factors: Option<&[f32]>,
    extreme: Extreme,
) -> Result<Vec<u32>> {
    let mut winners = filled_with(&[segments.count(), x.cols()], 0)?;
    let cols = x.cols().max(1);
    let height = CHUNK.div_ceil(cost(segments, cols));
    let blocks = out.chunks_mut(height * cols).zip(winners.chunks_mut(height * cols));
    threads.map(blocks.enumerate(), |(block, (out, winners))| {
        let mut winner_bits = Buffer::scratch(cols);
        let rows = out.chunks_mut(cols).zip(winners.chunks_mut(cols));
        for (segment, (best, winners)) in (block * height..).zip(rows) {
            let places = segments.places(segment);
            if places.is_empty() {
                best.fill(extreme.empty);
                continue;
            }
            let factors = factors.map(|all| &all[places.clone()]);
            let picked = Picked { source: x, rows: segments.members(segment), factors };
            extreme_rows(extreme.largest, best, &mut winner_bits, picked, places.start as u32);
            for (winner, bits) in winners.iter_mut().zip(winner_bits.iter()) {
                *winner = bits.to_bits();
            }
        }
    });
    Ok(winners)
}

/// The gradient of the rows that [`extremes`] read, from the gradient `d` of its result.
///
/// Segment `r` of `uses` lists the results that read row `r`. `places` and `factors` have an element
/// for each use: its place in the forward pass, as `winners` records it, and a factor on its gradient.
pub fn extremes_backward(
    threads: Threads,
    out: MatMut,
    d: Mat,
    winners: &[u32],
    uses: Segments,
    places: &[usize],
    factors: &[f32],
) {
    for_segments(threads, out, uses, |row, out| {
        out.fill(0.0);
        for member in uses.places(row) {
            let (segment, place) = (uses.rows[member], places[member] as u32);
            let winners = &winners[segment * d.cols()..];
            add_where_won(out, factors[member], d.row(segment), winners, place);
        }
    });
}

fn add_where_won(out: &mut [f32], factor: f32, d: &[f32], winners: &[u32], place: u32) {
    vectorized!(|simd| for ((out, &d), &winner) in out.iter_mut().zip(d).zip(winners) {
        *out = if winner == place { *out + factor * d } else { *out };
    });
}

/// Any reduction but the [`extremes`].
pub fn reduce(threads: Threads, out: MatMut, x: Mat, segments: Segments, reduction: Reduction) {
    for_segments(threads, out, segments, |segment, out| {
        let rows = segments.members(segment);
        match reduction {
            Reduction::Sum => sum_rows(out, x, rows, None),
            Reduction::Mean => {
                sum_rows(out, x, rows, None);
                divide(out, rows.len().max(1));
            }
            Reduction::First => sum_rows(out, x, &rows[..rows.len().min(1)], None),
            Reduction::Last => sum_rows(out, x, &rows[rows.len().saturating_sub(1)..], None),
            Reduction::Product => {
                out.fill(1.0);
                for &row in rows {
                    combine(Binary::Mul, out, x.row(row));
                }
            }
            Reduction::LogSumExp => log_sum_exp(out, x, rows),
            Reduction::Max | Reduction::Min => unreachable!("`extremes` finds these"),
        }
    });
}

fn divide(values: &mut [f32], count: usize) {
    vectorized!(|simd| for_spans!(simd, values.len(), |span| {
        span.store(values, span.load(values) / count as f32)
    }));
}

fn log_sum_exp(out: &mut [f32], x: Mat, rows: &[usize]) {
    let mut shifts = vec![f32::NEG_INFINITY; out.len()];
    for &row in rows {
        combine(Binary::Max, &mut shifts, x.row(row));
    }
    for shift in shifts.iter_mut().filter(|shift| shift.is_infinite()) {
        *shift = 0.0;
    }
    sum_of_powers(out, x, rows, &shifts);
    for (sum, shift) in out.iter_mut().zip(shifts) {
        *sum = sum.ln() + shift;
    }
}

/// `out =` the sum over `rows` of `e^(x - shifts)`.
fn sum_of_powers(out: &mut [f32], x: Mat, rows: &[usize], shifts: &[f32]) {
    out.fill(0.0);
    for &row in rows {
        for ((sum, x), shift) in out.iter_mut().zip(x.row(row)).zip(shifts) {
            *sum += (x - shift).exp();
        }
    }
}

/// A finished reduction `y` of `x`, whose segments have no row in common.
#[derive(Clone, Copy)]
pub struct Reduced<'a> {
    pub reduction: Reduction,
    pub segments: Segments<'a>,
    pub x: Mat<'a>,
    pub y: Mat<'a>,
    /// What [`extremes`] returned, if it made `y`.
    pub winners: &'a [u32],
}

/// The gradient of `x`, from the gradient `d` of `y`. Rows in no segment get zeros.
pub fn reduce_backward(threads: Threads, out: MatMut, reduced: Reduced, d: Mat) -> Result<()> {
    let Reduced { reduction, segments, x, y, winners } = reduced;
    if reduction == Reduction::Product {
        product_backward(out, segments, x, d);
        return Ok(());
    }
    // `y` is rounded, so the weights `e^(x - y)` are divided by their sum, which is not exactly 1.
    let mut sums = MatBuf::default();
    if reduction == Reduction::LogSumExp {
        sums.resize(segments.count(), x.cols())?;
        for_segments(threads, sums.view_mut(), segments, |segment, out| {
            sum_of_powers(out, x, segments.members(segment), y.row(segment))
        });
    }
    let (places, owners, sums) =
        (segments.places_of_rows(x.rows()), segments.owners(), sums.view());
    threads.for_rows(out, |row, out| {
        let place = places[row];
        if place == NO_ROW {
            return out.fill(0.0);
        }
        let segment = owners[place];
        let (all_places, d) = (segments.places(segment), d.row(segment));
        match reduction {
            Reduction::Mean => {
                out.copy_from_slice(d);
                divide(out, all_places.len());
            }
            Reduction::Max | Reduction::Min => {
                out.fill(0.0);
                add_where_won(out, 1.0, d, &winners[segment * x.cols()..], place as u32);
            }
            Reduction::LogSumExp => {
                for (col, (out, &y)) in out.iter_mut().zip(y.row(segment)).enumerate() {
                    let weight = (x.row(row)[col] - y).exp() / sums.row(segment)[col];
                    *out = if y == f32::NEG_INFINITY { 0.0 } else { d[col] * weight };
                }
            }
            Reduction::First if place != all_places.start => out.fill(0.0),
            Reduction::Last if place != all_places.end - 1 => out.fill(0.0),
            _ => out.copy_from_slice(d),
        }
    });
    Ok(())
}

/// Each row gets `d`, times the rows before it in its segment, times the rows after it. There is no
/// division, so zeros are no trouble.
fn product_backward(mut out: MatMut, segments: Segments, x: Mat, d: Mat) {
    out.fill(0.0);
    let mut running = Buffer::scratch(x.cols());
    for segment in 0..segments.count() {
        running.copy_from_slice(d.row(segment));
        for &row in segments.members(segment) {
            out.row(row).copy_from_slice(&running);
            combine(Binary::Mul, &mut running, x.row(row));
        }
        running.fill(1.0);
        for &row in segments.members(segment).iter().rev() {
            combine(Binary::Mul, out.row(row), &running);
            combine(Binary::Mul, &mut running, x.row(row));
        }
    }
}
