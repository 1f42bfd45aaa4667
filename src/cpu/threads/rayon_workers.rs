//! The default workers: those of the rayon pool that the call is made in.

use std::sync::Arc;

use super::team::Workers;

/// The most offers of one thread that may wait in a pool. Without a limit, a pool that stays busy
/// would collect them without end.
const MOST_WAITING: usize = 4096;

pub struct RayonWorkers;

impl RayonWorkers {
    /// How many threads the pool has.
    pub fn count() -> usize {
        #[cfg(unix)]
        super::fork::watch();
        rayon::current_num_threads()
    }
}

impl Workers for RayonWorkers {
    fn offer(&self, job: Box<dyn FnOnce() + Send>) {
        // Each waiting offer holds a clone, so the reference count counts them.
        thread_local!(static TICKET: Arc<()> = Arc::new(()));

        let Ok(ticket) = TICKET.try_with(Arc::clone) else { return };
        if Arc::strong_count(&ticket) > MOST_WAITING {
            return;
        }
        let job = move || {
            drop(ticket);
            job();
        };
        #[cfg(unix)]
        if super::fork::has_lost_its_pool() {
            return super::fork::spawn_in_new_pool(job);
        }
        rayon::spawn(job);
    }
}
