//! Filling and copying.

use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cpu::threads::Threads;

pub fn filled(threads: Threads, len: usize, value: f32) -> Buffer {
    let mut buffer = Buffer::unfilled(len);
    threads.for_chunks([&mut buffer], |_, [chunk]| chunk.fill(value));
    buffer
}

pub fn copy_of(threads: Threads, values: &[f32]) -> Buffer {
    let mut buffer = Buffer::unfilled(values.len());
    threads.for_chunks([&mut buffer], |range, [chunk]| chunk.copy_from_slice(&values[range]));
    buffer
}

/// Fills each row of `out` with that row of each source, one after another.
pub fn concatenate_columns(threads: Threads, out: MatMut, sources: &[Mat]) {
    threads.for_rows(out, |row, mut out| {
        for source in sources {
            let (piece, rest) = out.split_at_mut(source.cols());
            piece.copy_from_slice(source.row(row));
            out = rest;
        }
    });
}
