//! Workers for the child of a `fork`.
//!
//! A child inherits rayon's pools without their threads, and with any lock that those held. So it
//! must leave them alone, and it gets a new pool of the same size.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use rayon::{ThreadPool, ThreadPoolBuilder};

static IS_CHILD: AtomicBool = AtomicBool::new(false);
/// This process's new pool, which is never freed. Null until it is needed.
static NEW_POOL: AtomicPtr<ThreadPool> = AtomicPtr::new(null_mut());

thread_local!(static CALLED_FORK: Cell<bool> = const { Cell::new(false) });

/// Has the system tell this module of every later `fork`.
#[inline]
pub fn watch() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        IS_CHILD.store(true, Relaxed);
        CALLED_FORK.set(true);
        NEW_POOL.store(null_mut(), Relaxed);
    }

    if !IS_WATCHING.load(Relaxed) && !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handler only stores to plain variables, which is allowed right after `fork`.
        #[expect(unsafe_code)]
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child))
        };
    }
}

/// Whether this thread's pool may be from before a `fork`. A worker that the child started has a
/// living pool. Any other thread would use the global pool, or the one that it was in at the `fork`.
pub fn has_lost_its_pool() -> bool {
    IS_CHILD.load(Relaxed) && (CALLED_FORK.get() || rayon::current_thread_index().is_none())
}

/// Drops the job if the system gives no more threads. The caller then works alone.
pub fn spawn_in_new_pool(job: impl FnOnce() + Send + 'static) {
    if NEW_POOL.load(Acquire).is_null() {
        let threads = rayon::current_num_threads();
        let Ok(pool) = ThreadPoolBuilder::new().num_threads(threads).build() else { return };
        // If two threads get here at once, one pool stays unused.
        let _ = NEW_POOL.compare_exchange(null_mut(), Box::leak(Box::new(pool)), AcqRel, Acquire);
    }
    // SAFETY: the pointer is null, or leads to a pool that is never freed.
    #[expect(unsafe_code)]
    if let Some(pool) = unsafe { NEW_POOL.load(Acquire).as_ref() } {
        pool.spawn(job);
    }
}
