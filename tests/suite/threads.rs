//! Calls from programs that have threads, locks and processes of their own.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use packrnn::{Cell, PackedSequence, Rng, Rnn, Tensor};
use rayon::prelude::*;

use crate::recurrence::{everything, random_pack};
use crate::support::*;

/// A layer that asks for workers, its input, and its results on one thread.
fn layer(cell: Cell, units: usize) -> (Rnn, PackedSequence<Tensor>, Vec<Tensor>) {
    let rng = &mut Rng::new(1);
    let rnn = Rnn::builder(cell, 8, units).bidirectional(true).build(rng).unwrap();
    let x = random_pack(&[12], 8, rng);
    let expected = on_threads(1, || everything(&rnn, &x, false)).unwrap();
    (rnn, x, expected)
}

/// Makes a hang into a failure. The limit is far beyond what any machine needs.
fn unless_stuck<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Outcome<T> {
    let (done, result) = mpsc::channel();
    std::thread::spawn(move || done.send(work()));
    Ok(result.recv_timeout(Duration::from_secs(120))?)
}

#[test]
fn a_layer_can_be_called_from_inside_rayon() {
    let (rnn, x, expected) = layer(Cell::Lstm, 256);
    let agrees = |_| everything(&rnn, &x, false).unwrap() == expected;
    assert!(on_threads(3, || (0..12).into_par_iter().all(agrees)));
}

#[test]
fn rayon_jobs_may_hold_a_lock_during_a_call() -> Outcome {
    let (rnn, x, expected) = layer(Cell::Lstm, 64);
    let answered = unless_stuck(move || {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let model_and_count = Mutex::new((rnn, 0));
        let answer = || {
            let (rnn, count) = &mut *model_and_count.lock().unwrap();
            assert!(everything(rnn, &x, false).unwrap() == expected);
            *count += 1;
        };
        // Requests arrive a little apart, so that some come while a call waits for its workers.
        for _ in 0..100 {
            pool.in_place_scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|_| answer());
                    std::thread::sleep(Duration::from_micros(100));
                }
            });
        }
        model_and_count.into_inner().unwrap().1
    })?;
    assert_eq!(answered, 300);
    Ok(())
}

#[test]
fn a_call_ends_while_every_worker_is_busy() -> Outcome {
    let (rnn, x, expected) = layer(Cell::Gru, 256);
    let barrier = Arc::new(Barrier::new(rayon::current_num_threads() + 1));
    let workers_barrier = barrier.clone();
    rayon::spawn_broadcast(move |_| {
        workers_barrier.wait();
        workers_barrier.wait();
    });
    // Between the two waits, no worker of the global pool can take a job.
    barrier.wait();
    let found = unless_stuck(move || everything(&rnn, &x, false));
    barrier.wait();
    assert!(found?? == expected);
    Ok(())
}

#[cfg(unix)]
#[test]
fn the_child_of_a_fork_can_call_a_layer() {
    // All that the child uses must belong to the thread that forks. The other threads' stacks are
    // free memory in the child, and its new workers get them.
    let fork_twice = || {
        let (rnn, x, expected) = layer(Cell::Lstm, 256);
        let agrees = || everything(&rnn, &x, false).is_ok_and(|found| found == expected);
        assert!(agrees());
        assert!(in_a_child(|| agrees() && in_a_child(agrees)));
    };
    fork_twice();
    on_threads(2, fork_twice);
}

/// What `check` returns in a forked process, or false if it hangs there.
#[cfg(unix)]
fn in_a_child(check: impl Fn() -> bool) -> bool {
    // SAFETY: the child runs only `check`, and ends without returning to the test harness.
    #[expect(unsafe_code)]
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
            libc::_exit(if passed.unwrap_or(false) { 0 } else { 1 });
        }
        let mut status = -1;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn threads_that_share_a_model_answer_as_one_does() -> Outcome {
    let model = packrnn::models::Translator::load(fixture_path("version-1/nmt"))?;
    let answer_all = || {
        let answer = |request| {
            model.translate(&[request], &Default::default()).unwrap().remove(0).remove(0).text
        };
        Vec::from_iter(
            ["zwei hundert", "", "neun tausend drei", "elf"].repeat(10).into_iter().map(answer),
        )
    };
    let shared = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(answer_all)).map(|worker| worker.join().unwrap())
    });
    let alone = answer_all();
    assert_eq!(alone[..2], ["two hundred", ""]);
    assert!(shared.iter().all(|answers| *answers == alone));
    Ok(())
}
