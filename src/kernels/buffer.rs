//! Aligned float storage that is recycled, because a fresh allocation faults on every page.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::parallel;

/// Floats in a cache line.
const LINE: usize = 16;
/// Below this many floats the allocator recycles memory well by itself.
const SMALLEST_POOLED: usize = 4096;

/// Idle storage, oldest first. It never holds more than was once in use at the same time.
struct Pool {
    idle: VecDeque<Vec<f32>>,
    idle_floats: usize,
    live_floats: usize,
    peak_floats: usize,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> =
        Mutex::new(Pool { idle: VecDeque::new(), idle_floats: 0, live_floats: 0, peak_floats: 0 });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// The tightest idle storage that fits, and of equals the one most likely still in cache.
    fn take(&mut self, len: usize) -> Vec<f32> {
        let fitting = self
            .idle
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, idle)| (len..2 * len).contains(&idle.len()));
        let best = fitting.min_by_key(|(_, idle)| idle.len()).map(|(index, _)| index);
        let reused = best
            .and_then(|index| self.idle.remove(index))
            .inspect(|idle| self.idle_floats -= idle.len());
        // Rounding up lets a slightly larger batch use the same storage later.
        let storage =
            reused.unwrap_or_else(|| allocate(len.next_multiple_of(len.next_power_of_two() / 8)));
        self.live_floats += storage.len();
        self.peak_floats = self.peak_floats.max(self.live_floats);
        storage
    }

    fn give_back(&mut self, storage: Vec<f32>) {
        self.live_floats -= storage.len();
        self.idle_floats += storage.len();
        self.idle.push_back(storage);
        while self.idle_floats > self.peak_floats {
            self.idle_floats -= self.idle.pop_front().map_or(0, |oldest| oldest.len());
        }
    }
}

/// Zeros, on huge pages where Linux has them: products stride through memory, and would miss the TLB.
fn allocate(len: usize) -> Vec<f32> {
    let storage = vec![0.0; len];
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = (2 << 20) / size_of::<f32>();
        let aligned =
            &storage[storage.as_ptr().align_offset(HUGE_PAGE * size_of::<f32>()).min(len)..];
        let pages = &aligned[..aligned.len() - aligned.len() % HUGE_PAGE];
        if !pages.is_empty() {
            // SAFETY: the range is this vector's own, and the advice changes none of its contents.
            unsafe {
                libc::madvise(
                    pages.as_ptr().cast_mut().cast(),
                    size_of_val(pages),
                    libc::MADV_HUGEPAGE,
                )
            };
        }
    }
    storage
}

/// Returns idle work buffers to the allocator.
///
/// Buffers are kept for reuse, up to the most that were ever in use at once. Call this after an
/// unusually large batch, or when training is over and the process lives on.
pub fn release_buffers() {
    let mut pool = pool();
    pool.idle.clear();
    pool.idle_floats = 0;
    pool.peak_floats = pool.live_floats;
}

/// Owned floats.
#[derive(Default)]
pub struct Buffer {
    storage: Vec<f32>,
    start: usize,
    len: usize,
    pooled: bool,
}

impl Buffer {
    /// Starts on a cache line, and holds whatever its last user left.
    pub fn stale(len: usize) -> Self {
        if len == 0 {
            return Self::default();
        }
        let pooled = len >= SMALLEST_POOLED;
        let mut storage = if pooled { pool().take(len + LINE) } else { vec![0.0; len + LINE] };
        if cfg!(debug_assertions) {
            // Makes a read before the first write show in the tests.
            storage.fill(f32::NAN);
        }
        let start = storage.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        Self { storage, start, len, pooled }
    }

    pub fn filled(len: usize, value: f32) -> Self {
        let mut buffer = Self::stale(len);
        parallel::for_chunks([&mut buffer], |_, [chunk]| chunk.fill(value));
        buffer
    }

    pub fn copy_of(values: &[f32]) -> Self {
        let mut buffer = Self::stale(values.len());
        parallel::for_chunks([&mut buffer], |range, [chunk]| chunk.copy_from_slice(&values[range]));
        buffer
    }

    /// Takes over `storage[start..start + len]` without a copy.
    pub fn adopt(storage: Vec<f32>, start: usize, len: usize) -> Self {
        Self { storage, start, len, pooled: false }
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::copy_of(self)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.pooled {
            pool().give_back(std::mem::take(&mut self.storage));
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
