//! Filling and copying.

use crate::Result;
use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cpu::threads::Threads;

pub fn filled(threads: Threads, shape: &[usize], value: f32) -> Result<Buffer> {
    let mut buffer = Buffer::unfilled(shape)?;
    threads.for_chunks([&mut buffer], |_, [chunk]| chunk.fill(value));
    Ok(buffer)
}

pub fn copy_of(threads: Threads, shape: &[usize], values: &[f32]) -> Result<Buffer> {
    let mut buffer = Buffer::unfilled(shape)?;
    threads.for_chunks([&mut buffer], |range, [chunk]| chunk.copy_from_slice(&values[range]));
    Ok(buffer)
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
