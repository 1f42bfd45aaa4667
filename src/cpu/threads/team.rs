//! A team: the calling thread, and those workers that join before it has finished.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{Arc, AtomicUsize, Condvar, Mutex, wait_awake};

/// A source of threads, such as a rayon pool or a host program's own.
pub trait Workers: Sync {
    /// Has another thread run `job` soon, late or never. It must return without waiting for that.
    fn offer(&self, job: Job);

    /// Puts a team where its workers can share it.
    fn share(&self, team: Team) -> Arc<Team> {
        Arc::new(team)
    }
}

/// The offer of one place in a team.
pub struct Job {
    team: Arc<Team>,
    member: usize,
}

impl Job {
    /// It never panics: a team passes the panics of its work on to its caller.
    pub fn run(self) {
        self.team.help(self.member);
    }
}

/// The bit of [`Team::state`] that says that no more workers may join.
const CLOSED: usize = 1;
/// What each worker adds to [`Team::state`] while it works.
const ONE_WORKER: usize = 2;

pub struct Team {
    state: AtomicUsize,
    /// The caller's closure, with its lifetime erased. Only a worker that has joined may call it.
    work: *const (dyn Fn(usize) + Sync),
    /// A worker's panic, which the caller passes on. The lock also serves `last_left`.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    last_left: Condvar,
}

// SAFETY: only the pointer is in question, and what it points to is `Sync`.
#[expect(unsafe_code)]
unsafe impl Send for Team {}
// SAFETY: as above.
#[expect(unsafe_code)]
unsafe impl Sync for Team {}

/// Calls `work(0)` on this thread, and offers `work(1)` to `work(members - 1)` to the workers.
///
/// An offer that is not taken before `work(0)` returns is void, so `work(0)` must be able to do
/// everything. When this function returns or unwinds, no call of `work` is running or will start.
pub fn run(workers: &dyn Workers, members: usize, work: &(dyn Fn(usize) + Sync)) {
    // SAFETY: only the lifetime changes. `close_and_wait` below ends all use of the pointer.
    #[expect(unsafe_code)]
    let erased = unsafe {
        std::mem::transmute::<&(dyn Fn(usize) + Sync), *const (dyn Fn(usize) + Sync)>(work)
    };
    let team = workers.share(Team::new(erased));
    let own = catch_unwind(AssertUnwindSafe(|| {
        for member in 1..members {
            workers.offer(Job { team: team.clone(), member });
        }
        work(0);
    }));
    team.close_and_wait();
    let workers_panic = team.panic.lock().expect(NEVER_POISONED).take();
    if let Some(panic) = own.err().or(workers_panic) {
        resume_unwind(panic);
    }
}

const NEVER_POISONED: &str = "nothing panics under this lock";

impl Default for Team {
    /// A team with no work, which only holds a place for a later one.
    fn default() -> Self {
        Self::new(&|_| {})
    }
}

impl Team {
    fn new(work: *const (dyn Fn(usize) + Sync)) -> Self {
        Self {
            state: AtomicUsize::new(0),
            work,
            panic: Mutex::new(None),
            last_left: Condvar::new(),
        }
    }

    /// A worker's whole job.
    fn help(&self, member: usize) {
        let join = |state| (state & CLOSED == 0).then_some(state + ONE_WORKER);
        if self.state.fetch_update(Relaxed, Relaxed, join).is_err() {
            return;
        }
        // SAFETY: this worker has joined, so the caller stays in `run` until it leaves.
        #[expect(unsafe_code)]
        let result = catch_unwind(AssertUnwindSafe(|| unsafe { (*self.work)(member) }));
        if let Err(panic) = result {
            let _earlier = self.panic.lock().expect(NEVER_POISONED).replace(panic);
        }
        if self.state.fetch_sub(ONE_WORKER, Release) == CLOSED + ONE_WORKER {
            // With the lock, the caller cannot be between its last look at the state and its sleep.
            drop(self.panic.lock());
            self.last_left.notify_one();
        } else {
            // More work usually follows as soon as the team ends. Back in its pool this thread would
            // fall asleep before then, and waking it costs as much as a small product.
            wait_awake(|| self.has_ended());
        }
    }

    fn has_ended(&self) -> bool {
        self.state.load(Acquire) == CLOSED
    }

    fn close_and_wait(&self) {
        self.state.fetch_or(CLOSED, Relaxed);
        if wait_awake(|| self.has_ended()) {
            return;
        }
        let mut lock = self.panic.lock().expect(NEVER_POISONED);
        while !self.has_ended() {
            lock = self.last_left.wait(lock).expect(NEVER_POISONED);
        }
    }
}
