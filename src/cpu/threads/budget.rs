//! The threads that a call may use, and the loops that it can run on them.

use std::ops::Range;
use std::sync::Mutex;

use super::claims;
use super::rayon_workers::RayonWorkers;
use super::region::RegionWorkers;
use super::stopwatch::timed;
use super::team::Workers;
use crate::cpu::memory::MatMut;
use crate::parts::part;

/// Floats in one task of a pass over memory: enough to repay waking a thread.
pub const CHUNK: usize = 1 << 15;

/// How many threads a call may use, itself included, and where the others come from.
#[derive(Clone, Copy)]
pub struct Threads {
    count: usize,
    workers: &'static dyn Workers,
}

impl Threads {
    /// The calling thread alone.
    pub const ONE: Self = Self { count: 1, workers: &RayonWorkers };

    /// All the threads of the region, or else of the rayon pool, that the call is made in.
    pub fn all() -> Self {
        match RegionWorkers::count() {
            Some(count) => Self { count, workers: &RegionWorkers },
            None => Self { count: RayonWorkers::count(), workers: &RayonWorkers },
        }
    }

    pub fn count(self) -> usize {
        self.count
    }

    /// No more than `most` of these threads, but at least the calling one.
    pub fn at_most(self, most: usize) -> Self {
        Self { count: self.count.min(most).max(1), ..self }
    }

    /// Calls `task` once with each of `0..tasks`.
    pub fn for_each(self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        match self.count.min(tasks) {
            0 | 1 => (0..tasks).for_each(task),
            members => timed(|| claims::for_each(self.workers, members, tasks, task)),
        }
    }

    /// Calls `task(round, part)` for each of `rounds`, with one part for each thread. A round starts
    /// when every part of the one before has ended.
    pub fn for_rounds(self, rounds: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        match self.count {
            1 => (0..rounds).for_each(|round| task(round, 0)),
            parts => timed(|| claims::for_rounds(self.workers, rounds, parts, task)),
        }
    }

    /// The result of `task` for each item, in the items' order.
    pub fn map<T: Send, R: Send>(
        self,
        items: impl IntoIterator<Item = T>,
        task: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
        let results: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
        let once = "each index is claimed once";
        self.for_each(items.len(), &|index| {
            let item = items[index].lock().expect(once).take().expect(once);
            let result = task(item);
            *results[index].lock().expect(once) = Some(result);
        });
        results.into_iter().map(|result| result.into_inner().expect(once).expect(once)).collect()
    }

    /// As [`Self::map`] for a few large tasks, each of which gets its own part of these threads.
    pub fn split_among<T: Send, R: Send>(
        self,
        items: Vec<T>,
        task: impl Fn(Self, T) -> R + Sync,
    ) -> Vec<R> {
        let count = items.len();
        self.map(items.into_iter().enumerate(), |(index, item)| {
            task(self.at_most(part(self.count, 1, count, index).len()), item)
        })
    }

    /// Calls `task` with each range of [`CHUNK`] positions and that range of every slice.
    pub fn for_chunks<const N: usize>(
        self,
        slices: [&mut [f32]; N],
        task: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
    ) {
        let len = slices[0].len();
        let shared = slices.map(|slice| MatMut::new(slice, 1, len).into_shared());
        self.for_each(len.div_ceil(CHUNK), &|index| {
            let range = index * CHUNK..len.min((index + 1) * CHUNK);
            // SAFETY: each task has its own range.
            #[expect(unsafe_code)]
            let mut chunks = shared.map(|slice| unsafe { slice.write(0..1, range.clone()) });
            task(range, chunks.each_mut().map(|chunk| chunk.row(0)));
        });
    }

    /// Calls `task` with blocks of rows and their numbers. One row costs about `cost` floats of traffic.
    pub fn for_row_blocks(
        self,
        matrix: MatMut,
        cost: usize,
        task: &(dyn Fn(Range<usize>, MatMut) + Sync),
    ) {
        let (rows, cols) = (matrix.rows(), matrix.cols());
        let height = CHUNK.div_ceil(cost.max(1));
        let shared = matrix.into_shared();
        self.for_each(rows.div_ceil(height), &|index| {
            let range = index * height..rows.min((index + 1) * height);
            // SAFETY: each task has its own rows.
            #[expect(unsafe_code)]
            task(range.clone(), unsafe { shared.write(range, 0..cols) });
        });
    }

    /// Calls `task` with each row and its number. One row costs about `cost` floats of traffic.
    pub fn for_costly_rows(
        self,
        matrix: MatMut,
        cost: usize,
        task: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        self.for_row_blocks(matrix, cost, &|rows, mut block| {
            for (local, row) in rows.enumerate() {
                task(row, block.row(local));
            }
        });
    }

    /// As [`Self::for_costly_rows`], with that row of each matrix.
    pub fn for_rows_of_each<const N: usize>(
        self,
        matrices: [MatMut; N],
        cost: usize,
        task: impl Fn(usize, [&mut [f32]; N]) + Sync,
    ) {
        let (rows, height) = (matrices[0].rows(), CHUNK.div_ceil(cost.max(1)));
        let shared = matrices.map(MatMut::into_shared);
        self.for_each(rows.div_ceil(height), &|index| {
            for row in index * height..rows.min((index + 1) * height) {
                // SAFETY: each task has its own rows.
                #[expect(unsafe_code)]
                let mut own = shared.map(|all| unsafe { all.write(row..row + 1, 0..all.cols()) });
                task(row, own.each_mut().map(|own| own.row(0)));
            }
        });
    }

    /// Calls `task` with each row and its number.
    pub fn for_rows(self, matrix: MatMut, task: impl Fn(usize, &mut [f32]) + Sync) {
        let cost = matrix.cols();
        self.for_costly_rows(matrix, cost, task);
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;

    use super::*;
    use crate::cpu::threads::team::Job;

    /// Keeps every offer for later.
    struct Late(Mutex<Vec<Job>>);

    impl Workers for Late {
        fn offer(&self, job: Job) {
            self.0.lock().unwrap().push(job);
        }
    }

    /// Starts a thread for every offer.
    struct Fresh;

    impl Workers for Fresh {
        fn offer(&self, job: Job) {
            std::thread::spawn(|| job.run());
        }
    }

    #[test]
    fn the_caller_finishes_alone_and_late_workers_do_nothing() {
        static LATE: Late = Late(Mutex::new(Vec::new()));
        let (threads, calls) = (Threads { count: 3, workers: &LATE }, Mutex::new(Vec::new()));
        threads.for_each(4, &|task| calls.lock().unwrap().push(task));
        threads.for_rounds(2, &|round, part| calls.lock().unwrap().push(10 + 10 * round + part));
        let offers = std::mem::take(&mut *LATE.0.lock().unwrap());
        assert_eq!(offers.len(), 4);
        for job in offers {
            job.run();
        }
        assert_eq!(*calls.lock().unwrap(), [0, 1, 2, 3, 10, 11, 12, 20, 21, 22]);
    }

    #[test]
    fn a_panic_on_either_side_reaches_the_caller() {
        let threads = Threads { count: 2, workers: &Fresh };
        for failing in [0, 1] {
            let (tasks_meet, rounds_meet) = (Barrier::new(2), Barrier::new(2));
            let fail = |both: &Barrier, task: usize| {
                both.wait();
                assert!(task != failing, "planted");
            };
            let in_task = || threads.for_each(2, &|task| fail(&tasks_meet, task));
            let in_round = || threads.for_rounds(3, &|_, part| fail(&rounds_meet, part));
            for call in [&in_task as &dyn Fn(), &in_round] {
                let panic = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
                assert_eq!(panic.downcast_ref(), Some(&"planted"));
            }
        }
    }

    #[test]
    fn tasks_split_among_divide_the_threads() {
        for (count, parts) in [(1, [1, 1]), (2, [1, 1]), (5, [2, 3]), (16, [8, 8])] {
            let threads = Threads { count, workers: &Fresh };
            assert_eq!(threads.split_among(vec![(); 2], |own, ()| own.count()), parts);
        }
    }
}
