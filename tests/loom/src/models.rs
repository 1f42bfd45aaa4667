use std::sync::Once;

use loom::cell::UnsafeCell;
use loom::sync::{Arc, Mutex};

use crate::claims::{for_each, for_rounds};
use crate::team::{self, Job, Workers};

/// Memory with no protection of its own, like a kernel's output. Loom fails if two threads touch it
/// and the scheduler has not ordered them.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

// SAFETY: loom checks every access.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> usize {
        // SAFETY: loom checks the access before it gives the pointer.
        self.0.with(|value| unsafe { *value })
    }

    fn add(&self, amount: usize) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value += amount });
    }
}

/// Starts a thread for each offer. Loom lets it begin at any moment, also after the call has returned.
struct Fresh;

impl Workers for Fresh {
    fn offer(&self, job: Job) {
        loom::thread::spawn(|| job.run());
    }
}

/// Takes the first offer, and drops the others.
struct OnlyOne(Once);

impl Workers for OnlyOne {
    fn offer(&self, job: Job) {
        self.0.call_once(|| Fresh.offer(job));
    }
}

/// Workers that cannot begin until they get this lock.
struct Behind(Arc<Mutex<()>>);

impl Workers for Behind {
    fn offer(&self, job: Job) {
        let lock = self.0.clone();
        loom::thread::spawn(move || {
            drop(lock.lock());
            job.run();
        });
    }
}

/// Tries every order in which a running thread is interrupted at most `preemptions` times.
fn check(preemptions: usize, model: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

#[test]
fn no_worker_runs_the_closure_after_the_caller_has_returned() {
    check(4, || {
        let calls: Arc<[Plain; 3]> = Arc::default();
        team::run(&Fresh, 3, &|member| calls[member].add(1));
        assert_eq!(calls[0].get(), 1);
        // These writes race with any call that is still running, or that starts later.
        for count in calls.iter() {
            assert!(count.get() <= 1);
            count.add(1);
        }
    });
}

#[test]
fn each_task_runs_once_and_its_result_reaches_the_caller() {
    for (members, preemptions) in [(2, 6), (3, 3)] {
        check(preemptions, move || {
            let results: [Plain; 3] = Default::default();
            for_each(&Fresh, members, 3, &|task| results[task].add(task + 1));
            assert_eq!(results.map(|result| result.get()), [1, 2, 3]);
        });
    }
}

/// Each task reads all that the round before wrote, as a step of the time loop does.
fn sum_in_rounds(workers: &dyn Workers, rounds: usize, parts: usize) {
    let row = || (0..parts).map(|_| Plain::default()).collect::<Vec<_>>();
    let rows: Vec<_> = (0..=rounds).map(|_| row()).collect();
    rows[0][0].add(1);
    for_rounds(workers, rounds, parts, &|round, part| {
        rows[round + 1][part].add(rows[round].iter().map(Plain::get).sum());
    });
    for sum in &rows[rounds] {
        assert_eq!(sum.get(), parts.pow(rounds as u32 - 1));
    }
}

/// Rounds are checked on two threads. Given two that poll, loom would never run a third.
#[test]
fn a_round_sees_all_of_the_round_before() {
    check(4, || sum_in_rounds(&Fresh, 3, 2));
}

#[test]
fn the_part_of_a_worker_that_never_comes_is_done_once() {
    check(4, || sum_in_rounds(&OnlyOne(Once::new()), 2, 3));
}

#[test]
fn the_caller_may_hold_a_lock_that_the_workers_are_waiting_for() {
    check(4, || {
        let workers = Behind(Arc::new(Mutex::new(())));
        let _held = workers.0.lock().unwrap();
        sum_in_rounds(&workers, 2, 2);
    });
}
