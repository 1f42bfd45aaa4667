//! How a team's members divide their tasks. A member claims a task just before it starts it, so
//! nobody waits for a task that is not running.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use smallvec::SmallVec;

use super::sync::{AtomicBool, AtomicUsize, PATIENCE, pause};
use super::team::{self, Workers};

/// A counter in a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

/// The most members of a team that needs no allocation for its counters.
pub const SMALL_TEAM: usize = 16;

type Counters = SmallVec<[Counter; SMALL_TEAM]>;

fn counters(count: usize) -> Counters {
    (0..count).map(|_| Counter::default()).collect()
}

/// Calls `task` once with each of `0..tasks`.
///
/// Each member starts on a range of tasks of its own, so that from one call to the next it meets the
/// memory that its caches hold. Then it helps with the others' ranges.
pub fn for_each(
    workers: &dyn Workers,
    members: usize,
    tasks: usize,
    task: &(dyn Fn(usize) + Sync),
) {
    let claimed = counters(members);
    team::run(workers, members, &|member| {
        for owner in (member..members).chain(0..member) {
            let (first, end) = (tasks * owner / members, tasks * (owner + 1) / members);
            loop {
                let index = first + claimed[owner].0.fetch_add(1, Relaxed);
                if index >= end {
                    break;
                }
                task(index);
            }
        }
    });
}

/// Calls `task(round, part)` once for each pair. A round starts when every part of the one before
/// has ended. A member keeps to the same part where it can, so that part's weights stay in its cache.
pub fn for_rounds(
    workers: &dyn Workers,
    rounds: usize,
    parts: usize,
    task: &(dyn Fn(usize, usize) + Sync),
) {
    let progress = Progress {
        claimed: counters(parts),
        ended: Counter::default(),
        failed: AtomicBool::new(false),
        task,
    };
    team::run(workers, parts, &|member| progress.take_part(member, rounds));
}

struct Progress<'a> {
    /// For each part, how many of its rounds have been claimed.
    claimed: Counters,
    /// How many tasks have ended, over all rounds.
    ended: Counter,
    /// Whether a task has panicked, so that its round will never end.
    failed: AtomicBool,
    task: &'a (dyn Fn(usize, usize) + Sync),
}

impl Progress<'_> {
    fn take_part(&self, member: usize, rounds: usize) {
        let _alarm = Alarm(&self.failed);
        let parts = self.claimed.len();
        // Reading another part's counter costs its owner a cache miss. So a member looks for
        // unclaimed parts only after `PATIENCE` polls, or at once if the last round had one.
        let mut another_was_absent = false;
        loop {
            let round = self.ended.0.load(Acquire) / parts;
            if round == rounds {
                return;
            }
            self.run_if_unclaimed(round, member);
            let patience = if another_was_absent { 0 } else { PATIENCE };
            another_was_absent = false;
            let mut polls = 0;
            while self.ended.0.load(Relaxed) < (round + 1) * parts {
                if self.failed.load(Relaxed) {
                    return;
                }
                if polls == patience {
                    for part in (member + 1..parts).chain(0..member) {
                        another_was_absent |= self.run_if_unclaimed(round, part);
                    }
                }
                pause(polls);
                polls += 1;
            }
        }
    }

    /// Returns whether it ran the task.
    fn run_if_unclaimed(&self, round: usize, part: usize) -> bool {
        let claim = &self.claimed[part].0;
        let won = claim.load(Relaxed) == round && claim.fetch_max(round + 1, Relaxed) == round;
        if won {
            (self.task)(round, part);
            self.ended.0.fetch_add(1, AcqRel);
        }
        won
    }
}

/// Sets its flag if it is dropped by a panic.
struct Alarm<'a>(&'a AtomicBool);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.store(true, Relaxed);
        }
    }
}
