//! Workers that a host program lends for one call, such as the OpenMP threads of PyTorch.
//!
//! Idle OpenMP threads spin for milliseconds, so a second pool would fight them for the cores. They
//! can be had only in a *region*, in which each of them runs one function. Regions do not nest, as
//! teams do. So a call opens one region, and its members take the offers of all the call's teams.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::rayon_workers::RayonWorkers;
use super::sync::{Arc, AtomicUsize, Condvar, Mutex, wait_awake};
use super::team::{self, Job, Team, Workers};

/// Calls a function on this thread and on up to `count - 1` others, and returns when all calls have.
pub type OpenRegion<'a> = &'a dyn Fn(usize, &(dyn Fn() + Sync));

const NEVER_POISONED: &str = "nothing panics under this lock";
/// The offers that may wait, for each thread. More are made only if the members are late.
const WAITING_PER_THREAD: usize = 4;

thread_local!(static CURRENT: RefCell<Option<Arc<Region>>> = const { RefCell::new(None) });

pub(super) struct Region {
    count: usize,
    /// `None` tells one member to leave.
    jobs: Mutex<VecDeque<Option<Job>>>,
    /// How many of `jobs` no member has claimed. It can be polled without the lock.
    unclaimed: AtomicUsize,
    job_added: Condvar,
    /// Places for teams. One that nothing else refers to is free.
    teams: Mutex<Vec<Arc<Team>>>,
}

/// Runs `work` on this thread, and its kernels on at most `count` threads. The others come from
/// `open`, or without it from rayon. At a count of 1 neither is touched.
pub fn in_region(count: usize, open: Option<OpenRegion>, work: &mut (dyn FnMut() + Send)) {
    let region = Region::new(count.max(1));
    let caller = std::thread::current().id();
    let (work, panic) = (Mutex::new(work), Mutex::new(None));
    let member = || {
        if std::thread::current().id() != caller {
            return region.serve();
        }
        // A panic must not unwind through the host's code, or leave the other members waiting.
        let mut work = work.lock().expect(NEVER_POISONED);
        *panic.lock().expect(NEVER_POISONED) =
            catch_unwind(AssertUnwindSafe(|| region.enter(&mut **work))).err();
        region.dismiss();
    };
    match open {
        _ if region.count == 1 => member(),
        Some(open) => open(region.count, &member),
        None => team::run(&RayonWorkers, region.count.min(RayonWorkers::count()), &|_| member()),
    }
    if let Some(panic) = panic.into_inner().expect(NEVER_POISONED) {
        resume_unwind(panic);
    }
}

impl Region {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self {
            count,
            jobs: Mutex::default(),
            unclaimed: AtomicUsize::new(0),
            job_added: Condvar::new(),
            teams: Mutex::default(),
        })
    }

    /// Makes room for all the offers that may wait, and for their teams and those that are at work.
    pub fn reserve(&self) {
        let waiting = WAITING_PER_THREAD * self.count;
        self.jobs.lock().expect(NEVER_POISONED).reserve(waiting);
        self.teams
            .lock()
            .expect(NEVER_POISONED)
            .resize_with(waiting + 2 * self.count, Arc::default);
    }

    /// Runs `work`, whose teams make their offers to this region.
    pub fn enter<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        /// Puts the outer region back, even after a panic.
        struct Outer(Option<Arc<Region>>);

        impl Drop for Outer {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        let _outer = Outer(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Takes offers until this thread is dismissed.
    pub fn serve(self: &Arc<Self>) {
        self.enter(|| {
            while let Some(job) = self.next_job() {
                job.run();
            }
        });
    }

    pub fn dismiss(&self) {
        for _ in 1..self.count {
            self.add(None);
        }
    }

    fn add(&self, job: Option<Job>) {
        let mut jobs = self.jobs.lock().expect(NEVER_POISONED);
        if job.is_some() && jobs.len() >= WAITING_PER_THREAD * self.count {
            // The new offer takes the place of the oldest, whose team has most likely ended.
            jobs.pop_front();
        } else {
            self.unclaimed.fetch_add(1, Relaxed);
        }
        jobs.push_back(job);
        drop(jobs);
        self.job_added.notify_one();
    }

    fn next_job(&self) -> Option<Job> {
        let claim = || self.unclaimed.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_ok();
        let has_claimed = wait_awake(claim);
        let mut jobs = self.jobs.lock().expect(NEVER_POISONED);
        if !has_claimed {
            jobs = self.job_added.wait_while(jobs, |_| !claim()).expect(NEVER_POISONED);
        }
        jobs.pop_front().expect("each claim has a job")
    }

    fn share(&self, team: Team) -> Arc<Team> {
        for place in self.teams.lock().expect(NEVER_POISONED).iter_mut() {
            if let Some(free) = Arc::get_mut(place) {
                *free = team;
                return place.clone();
            }
        }
        Arc::new(team)
    }
}

/// The other members of the region that this thread is in.
pub struct RegionWorkers;

impl RegionWorkers {
    /// How many threads the region has, if this thread is in one.
    pub fn count() -> Option<usize> {
        CURRENT.try_with(|current| Some(current.borrow().as_ref()?.count)).ok()?
    }
}

impl Workers for RegionWorkers {
    fn offer(&self, job: Job) {
        CURRENT.with_borrow(|current| {
            if let Some(region) = current {
                region.add(Some(job));
            }
        });
    }

    fn share(&self, team: Team) -> Arc<Team> {
        CURRENT.with_borrow(|current| match current {
            Some(region) => region.share(team),
            None => Arc::new(team),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::cpu::threads::Threads;

    fn host(count: usize, member: &(dyn Fn() + Sync)) {
        thread::scope(|scope| {
            for _ in 1..count {
                let named = thread::Builder::new().name("lent".into());
                named.spawn_scoped(scope, member).unwrap();
            }
            member();
        });
    }

    #[test]
    fn nested_teams_run_on_the_lent_threads_even_after_those_fell_asleep() {
        let (all_meet, seen) = (Barrier::new(4), Mutex::new(Vec::new()));
        in_region(4, Some(&host), &mut || {
            for pause in [0, 20] {
                thread::sleep(std::time::Duration::from_millis(pause));
                Threads::all().split_among(vec![(); 2], |half, ()| {
                    half.for_each(2, &|_| {
                        all_meet.wait();
                        seen.lock().unwrap().push((thread::current(), Threads::all().count()));
                    });
                });
            }
        });
        let seen = seen.into_inner().unwrap();
        assert_eq!(HashSet::<_>::from_iter(seen.iter().map(|(thread, _)| thread.id())).len(), 4);
        assert_eq!(seen.iter().filter(|(thread, _)| thread.name() == Some("lent")).count(), 6);
        assert!(seen.iter().all(|&(_, count)| count == 4));
        assert_eq!(RegionWorkers::count(), None);
    }

    #[test]
    fn every_task_runs_once_whoever_comes() {
        let alone = |_, member: &(dyn Fn() + Sync)| member();
        let untouched = |_, _: &(dyn Fn() + Sync)| panic!("one thread needs no region");
        let cases: [(usize, Option<OpenRegion>); 4] =
            [(3, Some(&host)), (3, Some(&alone)), (3, None), (1, Some(&untouched))];
        for (count, open) in cases {
            let mut results = Vec::new();
            in_region(count, open, &mut || results = Threads::all().map(0..100, |task| task));
            assert_eq!(results, Vec::from_iter(0..100));
        }
    }

    #[test]
    fn a_panic_is_raised_after_the_region_has_closed() {
        let closed = std::cell::Cell::new(false);
        let open = |count, member: &(dyn Fn() + Sync)| {
            host(count, member);
            closed.set(true);
        };
        let both_meet = Barrier::new(2);
        let mut work = || {
            Threads::all().for_each(2, &|_| {
                both_meet.wait();
                assert!(thread::current().name() != Some("lent"), "planted");
            });
        };
        let panic = catch_unwind(AssertUnwindSafe(|| in_region(2, Some(&open), &mut work)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"planted"));
        assert!(closed.get() && RegionWorkers::count().is_none());
    }
}
