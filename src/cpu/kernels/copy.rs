//! Filling, copying and comparing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Result;
use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cpu::threads::{CHUNK, Threads};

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

/// Unlike `==`, it tells 0 from -0, and finds a NaN equal to itself.
pub fn same_bits(threads: Threads, a: &[f32], b: &[f32]) -> bool {
    let differs = AtomicBool::new(a.len() != b.len());
    threads.for_each(a.len().div_ceil(CHUNK), &|index| {
        let range = index * CHUNK..a.len().min((index + 1) * CHUNK);
        let bytes = bytemuck::cast_slice::<f32, u8>;
        if !differs.load(Relaxed) && bytes(&a[range.clone()]) != bytes(&b[range]) {
            differs.store(true, Relaxed);
        }
    });
    !differs.into_inner()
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

/// The rows of `source` are `[.., outer, inner]`, and those of `out` become `[.., inner, outer]`.
pub fn swap_rows(threads: Threads, out: MatMut, source: Mat, [outer, inner]: [usize; 2]) {
    threads.for_rows(out, |row, out| {
        let within = row % (outer * inner);
        out.copy_from_slice(source.row(row - within + within % outer * inner + within / outer));
    });
}
