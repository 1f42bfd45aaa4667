//! Owned floats that start on a cache line.

use std::ops::{Deref, DerefMut};

use super::pool::POOL;

/// Floats in a cache line.
pub const LINE: usize = 16;
/// Below this many floats the allocator recycles memory well by itself.
const SMALLEST_POOLED: usize = 4096;

/// A large one comes from the pool, and goes back there when it is dropped.
#[derive(Default)]
pub struct Buffer {
    storage: Vec<f32>,
    start: usize,
    len: usize,
    pooled: bool,
}

impl Buffer {
    /// Starts on a cache line, and holds whatever its last user left.
    pub fn unfilled(len: usize) -> Self {
        if len == 0 {
            return Self::default();
        }
        let pooled = len >= SMALLEST_POOLED;
        let mut storage = if pooled { POOL.take(len + LINE) } else { vec![0.0; len + LINE] };
        if cfg!(debug_assertions) {
            // Makes a read before the first write show in the tests.
            storage.fill(f32::NAN);
        }
        let start = storage.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        Self { storage, start, len, pooled }
    }

    /// Takes over `storage[start..start + len]` without a copy.
    pub fn adopt(storage: Vec<f32>, start: usize, len: usize) -> Self {
        Self { storage, start, len, pooled: false }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.pooled {
            POOL.give_back(std::mem::take(&mut self.storage));
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}
