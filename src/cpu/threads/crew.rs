//! Threads for work that must not allocate. An offer to rayon always does.

use std::sync::Arc;

use super::budget::Threads;
use super::claims::SMALL_TEAM;
use super::region::Region;

/// A region that stays open, with threads of its own. They sleep when there has been no work for a
/// moment, and end when the crew is dropped.
pub struct Crew(Arc<Region>);

impl Crew {
    /// The most threads, the caller among them.
    pub const MOST: usize = SMALL_TEAM;

    /// As many threads as other calls from here would use.
    pub fn usual_count() -> usize {
        Threads::all().count().min(Self::MOST)
    }

    /// `count` includes the caller.
    pub fn new(count: usize) -> Self {
        let region = Region::new(count);
        region.reserve();
        for _ in 1..count {
            let (region, thread) = (region.clone(), std::thread::Builder::new());
            // If the system gives no more threads, the others do this one's part.
            let _detached = thread.name("packrnn".into()).spawn(move || region.serve());
        }
        Self(region)
    }

    pub fn run<R>(&self, work: impl FnOnce(Threads) -> R) -> R {
        self.0.enter(|| work(Threads::all()))
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.0.dismiss();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Duration;

    use super::*;

    #[test]
    fn its_threads_come_after_many_void_offers_and_after_sleep_and_end_with_it() {
        let (crew, all_meet) = (Crew::new(3), Barrier::new(3));
        for pause in [0, 20] {
            std::thread::sleep(Duration::from_millis(pause));
            crew.run(|threads| {
                for _ in 0..1000 {
                    threads.for_each(3, &|_| {});
                }
                threads.for_each(3, &|_| {
                    all_meet.wait();
                });
            });
        }
        let region = Arc::downgrade(&crew.0);
        drop(crew);
        let has_ended = |_| {
            std::thread::sleep(Duration::from_millis(10));
            region.strong_count() == 0
        };
        assert!((0..3000).any(has_ended));
    }
}
