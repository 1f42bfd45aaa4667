//! Work shared among the threads of the caller's rayon pool.
//!
//! The calling thread works too. Threads claim their work and wait only for work that is claimed,
//! so one thread can finish alone if the others are busy or descheduled.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::MatMut;

/// Floats in one task of a pass over memory: enough to repay waking a thread.
pub const CHUNK: usize = 1 << 15;
/// Polls before a waiting thread looks for shares that their owners have not claimed.
const PATIENCE: usize = 100;
/// Polls before a waiting thread starts to yield its core.
const SPINS: usize = 2000;
/// How long a thread waits for its team before it may sleep: many times what waking it costs.
const LINGER: Duration = Duration::from_millis(1);

thread_local! {
    /// The threads that are left to this one's work by [`side_by_side`].
    static ALLOWED: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// How many threads the caller's work may take.
pub fn threads() -> usize {
    rayon::current_num_threads().min(ALLOWED.get())
}

/// Part `index` of `0..len` cut into `parts` nearly equal ones, at multiples of `grain`.
#[inline]
pub fn part(len: usize, grain: usize, parts: usize, index: usize) -> Range<usize> {
    let nearest = |index: usize| ((len * index / parts + grain / 2) / grain * grain).min(len);
    let edge = |index: usize| if index == parts { len } else { nearest(index) };
    edge(index)..edge(index + 1)
}

/// `0..len` in the fewest nearly equal parts of at most `most`.
#[inline]
pub fn even_parts(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = len.div_ceil(most);
    let (size, longer) = (len / parts.max(1), len % parts.max(1));
    let edge = move |index: usize| index * size + index.min(longer);
    (0..parts).map(move |index| edge(index)..edge(index + 1))
}

/// Offers `work` to that many threads. One that ends early stays awake for a while, since more work
/// usually follows at once, and rayon would put it to sleep.
fn team(members: usize, work: &(dyn Fn(usize) + Sync)) {
    let (working, helpers) = (&AtomicUsize::new(0), &AtomicUsize::new(members - 1));
    let take_part = &|member| {
        working.fetch_add(1, Ordering::Relaxed);
        work(member);
        working.fetch_sub(1, Ordering::Relaxed);
        linger(working);
    };
    rayon::in_place_scope(|scope| {
        for member in 1..members {
            scope.spawn(move |_| {
                take_part(member);
                helpers.fetch_sub(1, Ordering::Relaxed);
            });
        }
        take_part(0);
        // A caller from outside the pool would wait for the scope's end asleep.
        if rayon::current_thread_index().is_none() {
            linger(helpers);
        }
    });
}

/// Waits awake until `count` is zero, for at most [`LINGER`].
fn linger(count: &AtomicUsize) {
    let started = Instant::now();
    while count.load(Ordering::Relaxed) > 0 && started.elapsed() < LINGER {
        std::thread::yield_now();
    }
}

/// Calls `task` once with each of `0..tasks`, on at most `threads` threads.
///
/// Each thread starts on a run of tasks of its own, so that from one call to the next it meets the
/// memory that its caches hold. Then it helps with the others' runs.
pub fn for_each(threads: usize, tasks: usize, task: impl Fn(usize) + Sync) {
    let members = threads.min(tasks);
    if members <= 1 {
        return (0..tasks).for_each(task);
    }
    let claimed: Vec<OwnLine> = (0..members).map(|_| OwnLine::default()).collect();
    team(members, &|member| {
        for owner in (member..members).chain(0..member) {
            let run = part(tasks, 1, members, owner);
            let claims = std::iter::repeat_with(|| {
                run.start + claimed[owner].0.fetch_add(1, Ordering::Relaxed)
            });
            claims.take_while(|&index| index < run.end).for_each(&task);
        }
    });
}

/// Calls `task` on each item, in parallel.
pub fn for_items<T: Send>(items: impl IntoIterator<Item = T>, task: impl Fn(T) + Sync) {
    let items: Vec<_> = items.into_iter().map(|item| std::sync::Mutex::new(Some(item))).collect();
    for_each(threads(), items.len(), |index| {
        let item = items[index].lock().ok().and_then(|mut slot| slot.take());
        task(item.expect("each item is claimed once"));
    });
}

/// The results of a few large tasks, each of which gets its own part of the [`threads`].
pub fn side_by_side<T: Send, R: Send>(items: Vec<T>, task: impl Fn(T) -> R + Sync) -> Vec<R> {
    struct Restore(usize);

    impl Drop for Restore {
        fn drop(&mut self) {
            ALLOWED.set(self.0);
        }
    }

    let (all, count) = (threads(), items.len());
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    for_items(items.into_iter().zip(&mut results).enumerate(), |(index, (item, result))| {
        let _restore = Restore(ALLOWED.replace(part(all, 1, count, index).len().max(1)));
        *result = Some(task(item));
    });
    results.into_iter().flatten().collect()
}

/// Calls `task` with each range of [`CHUNK`] positions and that range of every slice.
pub fn for_chunks<const N: usize>(
    slices: [&mut [f32]; N],
    task: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
) {
    let len = slices[0].len();
    let shared = slices.map(|slice| MatMut::new(slice, 1, len).share());
    for_each(threads(), len.div_ceil(CHUNK), |index| {
        let range = index * CHUNK..len.min((index + 1) * CHUNK);
        // SAFETY: each task has its own range.
        let mut chunks = shared.map(|slice| unsafe { slice.write(0..1, range.clone()) });
        task(range, chunks.each_mut().map(|chunk| chunk.row(0)));
    });
}

/// Calls `task` with blocks of rows and their numbers. One row costs about `cost` floats of traffic.
pub fn for_row_blocks(matrix: MatMut, cost: usize, task: impl Fn(Range<usize>, MatMut) + Sync) {
    let rows = matrix.rows();
    let cols = matrix.cols();
    let height = CHUNK.div_ceil(cost.max(1));
    let shared = matrix.share();
    for_each(threads(), rows.div_ceil(height), |index| {
        let range = index * height..rows.min((index + 1) * height);
        // SAFETY: each task has its own rows.
        task(range.clone(), unsafe { shared.write(range, 0..cols) });
    });
}

/// Calls `task` with each row and its number.
pub fn for_rows(matrix: MatMut, task: impl Fn(usize, &mut [f32]) + Sync) {
    let cost = matrix.cols();
    for_row_blocks(matrix, cost, |rows, mut block| {
        rows.enumerate().for_each(|(local, row)| task(row, block.row(local)));
    });
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine(AtomicUsize);

/// Tells the waiting threads to give up if a task panics.
struct Alarm<'a>(&'a AtomicBool);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}

/// Calls `task(phase, share)` once for each pair. A phase starts when every share of the one before
/// has ended. A thread keeps to the same share where it can, so the share's weights stay in its cache.
pub fn for_phases(phases: usize, shares: usize, task: impl Fn(usize, usize) + Sync) {
    if shares == 1 {
        return (0..phases).for_each(|phase| task(phase, 0));
    }
    let claimed: Vec<OwnLine> = (0..shares).map(|_| OwnLine::default()).collect();
    let (done, failed) = (OwnLine::default(), AtomicBool::new(false));
    team(shares, &|member| {
        let _alarm = Alarm(&failed);
        // Looking at another's claim takes the line from its cache, so this waits for a sign of need.
        let mut helped = false;
        loop {
            let phase = done.0.load(Ordering::Acquire) / shares;
            if phase == phases {
                return;
            }
            let take = |share: usize| {
                let claim = &claimed[share].0;
                let won = claim.load(Ordering::Relaxed) == phase
                    && claim.fetch_max(phase + 1, Ordering::Relaxed) == phase;
                if won {
                    task(phase, share);
                    done.0.fetch_add(1, Ordering::AcqRel);
                }
                won
            };
            take(member);
            let patience = if std::mem::take(&mut helped) { 0 } else { PATIENCE };
            for polls in 0.. {
                if done.0.load(Ordering::Relaxed) >= (phase + 1) * shares {
                    break;
                }
                if failed.load(Ordering::Relaxed) {
                    return;
                }
                if polls == patience {
                    (member + 1..shares).chain(0..member).for_each(|share| helped |= take(share));
                }
                if polls < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_side_by_side_share_the_threads_and_give_them_back() {
        for (all, parts) in [(1, [1, 1]), (2, [1, 1]), (5, [2, 3]), (16, [8, 8])] {
            rayon::ThreadPoolBuilder::new().num_threads(all).build().unwrap().install(|| {
                assert_eq!(side_by_side(vec![(); 2], |()| threads()), parts);
                assert_eq!(rayon::broadcast(|_| threads()), vec![all; all]);
            });
        }
    }
}
