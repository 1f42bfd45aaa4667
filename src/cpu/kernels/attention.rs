//! Dot products of chosen rows, and their gradient. With the weighted sums of
//! [`segments`](super::segments), they make attention over a ragged batch.

use super::elementwise::add_scaled;
use super::sums::dot;
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::threads::Threads;
use crate::indices::Segments;

/// `out[n] = table[rows[n]] · queries[query_rows[n]]`.
pub fn row_dots(
    threads: Threads,
    out: &mut [f32],
    table: Mat,
    rows: &[usize],
    queries: Mat,
    query_rows: &[usize],
) {
    threads.for_costly_rows(MatMut::new(out, rows.len(), 1), table.cols(), |index, out| {
        out[0] = dot(table.row(rows[index]), queries.row(query_rows[index]));
    });
}

/// For each member `n` of segment `r` of `users`: `out[r] += weights[n] * vectors[vector_rows[n]]`.
pub fn add_weighted(
    threads: Threads,
    out: MatMut,
    users: Segments,
    weights: &[f32],
    vectors: Mat,
    vector_rows: &[usize],
) {
    threads.for_rows(out, |row, out| {
        for &user in users.members(row) {
            add_scaled(out, weights[user], vectors.row(vector_rows[user]));
        }
    });
}
