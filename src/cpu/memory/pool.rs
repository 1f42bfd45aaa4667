//! Idle storage, kept for reuse because a fresh allocation faults on every page.
//!
//! Each thread has a shelf, on which storage is sorted by size. A thread looks on the others'
//! shelves only when its own has nothing that fits. No thread ever waits for a shelf: one that is in
//! use is passed over. So a lock that was held during `fork` cannot hang the child.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// Threads beyond this many use the same shelves again.
const SHELVES: usize = 64;

pub(super) static POOL: Pool = Pool::new();

/// Returns the idle buffers to the allocator.
pub fn release_buffers() {
    POOL.release();
}

/// The shelves, and counts that limit what they hold. The pool never keeps more floats idle than were
/// once in use at the same time.
pub(super) struct Pool {
    shelves: [OwnLine; SHELVES],
    /// The floats in use and idle together.
    owned: AtomicUsize,
    in_use: AtomicUsize,
    most_in_use: AtomicUsize,
    /// The count of allocations so far. It serves as a clock that costs nothing in a steady state.
    allocations: AtomicUsize,
}

/// Keeps two threads' locks out of one cache line.
#[repr(align(128))]
struct OwnLine(Mutex<Shelf>);

/// Idle storage by its length. Each queue goes from the oldest to the newest.
struct Shelf(BTreeMap<usize, VecDeque<Idle>>);

struct Idle {
    storage: Vec<f32>,
    /// [`Pool::allocations`] when it came back.
    since: usize,
}

impl Shelf {
    /// The tightest storage that fits, and of equals the one most likely still in cache.
    fn take(&mut self, len: usize) -> Option<Vec<f32>> {
        let idle =
            self.0.range_mut(len..len.saturating_mul(2)).find_map(|(_, queue)| queue.pop_back())?;
        Some(idle.storage)
    }

    /// The storage that has been idle longest.
    fn oldest(&self) -> Option<&Idle> {
        self.0.values().filter_map(VecDeque::front).min_by_key(|idle| idle.since)
    }

    fn take_oldest(&mut self) -> Option<Vec<f32>> {
        let len = self.oldest()?.storage.len();
        Some(self.0.get_mut(&len)?.pop_front()?.storage)
    }
}

impl Pool {
    const fn new() -> Self {
        Self {
            shelves: [const { OwnLine(Mutex::new(Shelf(BTreeMap::new()))) }; SHELVES],
            owned: AtomicUsize::new(0),
            in_use: AtomicUsize::new(0),
            most_in_use: AtomicUsize::new(0),
            allocations: AtomicUsize::new(0),
        }
    }

    /// Tries to lock each shelf, starting with this thread's, and passes over those in use.
    fn free_shelves(&self) -> impl Iterator<Item = (usize, MutexGuard<'_, Shelf>)> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % SHELVES);

        let own = OWN.try_with(|&own| own).unwrap_or(0);
        let order = (own..SHELVES).chain(0..own);
        order.filter_map(|index| Some((index, self.shelves[index].0.try_lock().ok()?)))
    }

    /// Storage for at least `len` floats, which holds whatever its last user left. `None` if the
    /// system has not that much.
    pub fn take(&self, len: usize) -> Option<Vec<f32>> {
        let reused = self.free_shelves().find_map(|(_, mut shelf)| shelf.take(len));
        let storage = reused.or_else(|| self.allocate(len))?;
        let in_use = self.in_use.fetch_add(storage.len(), Relaxed) + storage.len();
        if in_use > self.most_in_use.load(Relaxed) {
            self.most_in_use.fetch_max(in_use, Relaxed);
        }
        Some(storage)
    }

    fn allocate(&self, len: usize) -> Option<Vec<f32>> {
        // Rounding up lets a slightly larger batch use the same storage later. It also leaves
        // only four lengths between one power of two and the next, so a shelf has few queues.
        let rounded = len.next_multiple_of((len.checked_next_power_of_two()? / 8).max(1));
        let storage = zeros(rounded).or_else(|| {
            self.release();
            zeros(len)
        })?;
        self.allocations.fetch_add(1, Relaxed);
        self.owned.fetch_add(storage.len(), Relaxed);
        Some(storage)
    }

    pub fn give_back(&self, storage: Vec<f32>) {
        self.in_use.fetch_sub(storage.len(), Relaxed);
        match self.free_shelves().next() {
            Some((_, mut shelf)) => {
                let since = self.allocations.load(Relaxed);
                shelf.0.entry(storage.len()).or_default().push_back(Idle { storage, since });
            }
            None => self.free(storage),
        }
        while self.idle() > self.most_in_use.load(Relaxed) {
            let Some(oldest) = self.take_oldest() else { break };
            self.free(oldest);
        }
    }

    fn idle(&self) -> usize {
        self.owned.load(Relaxed).saturating_sub(self.in_use.load(Relaxed))
    }

    fn take_oldest(&self) -> Option<Vec<f32>> {
        let ages =
            self.free_shelves().filter_map(|(index, shelf)| Some((shelf.oldest()?.since, index)));
        let (_, index) = ages.min()?;
        self.shelves[index].0.try_lock().ok()?.take_oldest()
    }

    fn free(&self, storage: Vec<f32>) {
        self.owned.fetch_sub(storage.len(), Relaxed);
    }

    fn release(&self) {
        for (_, mut shelf) in self.free_shelves() {
            for idle in std::mem::take(&mut shelf.0).into_values().flatten() {
                self.free(idle.storage);
            }
        }
        self.most_in_use.store(self.in_use.load(Relaxed), Relaxed);
    }
}

/// Zeros, on huge pages where Linux has them: products stride through memory, and would miss the TLB.
fn zeros(len: usize) -> Option<Vec<f32>> {
    let storage: Vec<f32> = bytemuck::try_zeroed_vec(len).ok()?;
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = (2 << 20) / size_of::<f32>();
        let aligned =
            &storage[storage.as_ptr().align_offset(HUGE_PAGE * size_of::<f32>()).min(len)..];
        let pages = &aligned[..aligned.len() - aligned.len() % HUGE_PAGE];
        if !pages.is_empty() {
            let first = pages.as_ptr().cast_mut().cast();
            // SAFETY: the range is this vector's own, and the advice changes none of its contents.
            #[expect(unsafe_code)]
            unsafe {
                libc::madvise(first, size_of_val(pages), libc::MADV_HUGEPAGE)
            };
        }
    }
    Some(storage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_and_newest_storage_is_reused() {
        let pool = Pool::new();
        let taken = [5000, 5000, 7000, 20_000].map(|len| pool.take(len).unwrap());
        let addresses = taken.each_ref().map(|storage| storage.as_ptr());
        for storage in taken {
            pool.give_back(storage);
        }
        let again = [4500; 4].map(|len| pool.take(len).unwrap());
        assert_eq!([1, 0, 2].map(|index| addresses[index]), [0, 1, 2].map(|i| again[i].as_ptr()));
        assert_eq!((again[3].len(), pool.allocations.load(Relaxed)), (5120, 5));
    }

    #[test]
    fn storage_that_one_thread_gives_back_serves_another() {
        let pool = Pool::new();
        for _ in 0..10 {
            let storage = pool.take(5000).unwrap();
            std::thread::scope(|scope| drop(scope.spawn(|| pool.give_back(storage))));
        }
        assert_eq!(pool.allocations.load(Relaxed), 1);
    }

    #[test]
    fn the_oldest_goes_when_more_is_idle_than_was_ever_in_use() {
        let pool = Pool::new();
        for len in [1 << 16, 1 << 14, 1 << 12] {
            pool.give_back(pool.take(len).unwrap());
            assert!(pool.idle() <= 1 << 16);
        }
        assert_eq!(pool.idle(), (1 << 14) + (1 << 12));
        pool.release();
        assert_eq!((pool.idle(), pool.most_in_use.load(Relaxed)), (0, 0));
    }

    #[test]
    fn nobody_waits_for_a_shelf_that_stays_locked() {
        let pool = Pool::new();
        let mut held = Vec::from_iter(pool.free_shelves());
        pool.give_back(pool.take(5000).unwrap());
        assert_eq!(pool.idle(), 0);
        held.pop();
        for _ in 0..3 {
            pool.give_back(pool.take(5000).unwrap());
        }
        assert_eq!(pool.allocations.load(Relaxed), 2);
    }
}
