//! Rows that are chosen by number: gathered, added to or scaled.

use super::elementwise::combine;
use super::picked_rows::sum_rows;
use crate::cpu::memory::{Mat, MatMut, prefetch_row};
use crate::cpu::threads::Threads;
use crate::indices::NO_ROW;
use crate::primitives::Binary;

/// `out[n] = source[rows[n]]`, or `fill` where that is [`NO_ROW`].
pub fn gather(threads: Threads, out: MatMut, source: Mat, rows: &[usize], fill: f32) {
    threads.for_rows(out, |index, out| {
        if let Some(&soon) = rows.get(index + 2).filter(|&&soon| soon != NO_ROW) {
            prefetch_row(source.row(soon));
        }
        match rows[index] {
            NO_ROW => out.fill(fill),
            row => out.copy_from_slice(source.row(row)),
        }
    });
}

/// `out[n] = factors[n] * source[rows[n]]`, or zeros where that is [`NO_ROW`].
pub fn gather_scaled(threads: Threads, out: MatMut, source: Mat, rows: &[usize], factors: &[f32]) {
    threads.for_rows(out, |index, out| match rows[index] {
        NO_ROW => out.fill(0.0),
        row => sum_rows(out, source, &[row], Some(&[factors[index]])),
    });
}

/// `table[rows[n]] += values[n]`.
pub fn add_to(mut table: MatMut, rows: &[usize], values: Mat) {
    for (index, &row) in rows.iter().enumerate() {
        combine(Binary::Add, table.row(row), values.row(index));
    }
}

/// `table[rows[n]] *= factors[n]`.
pub fn scale(mut table: MatMut, rows: &[usize], factors: &[f32]) {
    for (&row, factor) in rows.iter().zip(factors) {
        for x in table.row(row) {
            *x *= factor;
        }
    }
}
