//! Owned floats that start on a cache line.

use std::ops::{Deref, DerefMut};

use super::pool::POOL;
use crate::{Error, Result};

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
    /// Room for an array of `shape`. It starts on a cache line, and holds whatever its last user left.
    pub fn unfilled(shape: &[usize]) -> Result<Self> {
        let len = shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis));
        len.and_then(Self::of_len).ok_or_else(|| Error::memory::<f32>(shape))
    }

    /// As [`Self::unfilled`], for a task's work space of a few rows. Like any small allocation, it
    /// ends the process if it fails.
    pub fn scratch(len: usize) -> Self {
        Self::of_len(len).unwrap_or_else(|| Self::aligned(vec![0.0; len + LINE], len, false))
    }

    fn of_len(len: usize) -> Option<Self> {
        Some(match len {
            0 => Self::default(),
            1..SMALLEST_POOLED => Self::aligned(vec![0.0; len + LINE], len, false),
            _ => Self::aligned(POOL.take(len.checked_add(LINE)?)?, len, true),
        })
    }

    fn aligned(mut storage: Vec<f32>, len: usize, pooled: bool) -> Self {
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
