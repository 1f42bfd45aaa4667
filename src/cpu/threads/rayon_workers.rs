//! The default workers: those of the rayon pool that the call is made in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::team::{Job, Workers};
use crate::warn::WarnOnce;

/// The most offers of one thread that may wait in a pool. Without a limit, a pool that stays busy
/// would collect them without end.
const MOST_WAITING: usize = 4096;

/// More threads than this for each core spend most of their time waiting for each other.
const MOST_PER_CORE: usize = 4;

pub struct RayonWorkers;

impl RayonWorkers {
    /// How many threads the pool has.
    pub fn count() -> usize {
        #[cfg(unix)]
        super::fork::watch();
        let count = rayon::current_num_threads();
        warn_of_too_many(count);
        count
    }
}

fn warn_of_too_many(threads: usize) {
    static TOO_MANY: WarnOnce = WarnOnce::new();
    // Counting the cores reads files, so it is done only for a pool that is larger than any before.
    static LARGEST_CHECKED: AtomicUsize = AtomicUsize::new(MOST_PER_CORE);

    if threads <= LARGEST_CHECKED.load(Relaxed) {
        return;
    }
    LARGEST_CHECKED.store(threads, Relaxed);
    if let Ok(cores) = std::thread::available_parallelism()
        && threads > MOST_PER_CORE * cores.get()
    {
        TOO_MANY.warn(format_args!(
            "the rayon pool has {threads} threads for {cores} cores, which is much slower than one \
             thread for each core."
        ));
    }
}

impl Workers for RayonWorkers {
    fn offer(&self, job: Job) {
        // Each waiting offer holds a clone, so the reference count counts them.
        thread_local!(static TICKET: Arc<()> = Arc::new(()));

        let Ok(ticket) = TICKET.try_with(Arc::clone) else { return };
        if Arc::strong_count(&ticket) > MOST_WAITING {
            return;
        }
        let job = move || {
            drop(ticket);
            job.run();
        };
        #[cfg(unix)]
        if super::fork::has_lost_its_pool() {
            return super::fork::spawn_in_new_pool(job);
        }
        rayon::spawn(job);
    }
}
