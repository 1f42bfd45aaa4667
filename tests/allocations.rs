//! Counts allocations, which takes an allocator and so a binary of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use packrnn::serve::{Rows, Streams};
use packrnn::{Device, Embedding, LayerNorm, Linear, Precision, Rng, Rnn, ndarray::Array2};

#[path = "../benches/measure/loops.rs"]
mod loops;

struct Counting;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });
thread_local!(static BYTES: Cell<usize> = const { Cell::new(0) });
static ON_ALL_THREADS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes on to the system's allocator.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        ON_ALL_THREADS.fetch_add(1, Relaxed);
        BYTES.set(BYTES.get() + layout.size());
        // SAFETY: the caller's promise, passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Each test holds this, since they share the pool of buffers and one counts on all threads.
static ALONE: Mutex<()> = Mutex::new(());

#[test]
fn warm_streams_allocate_nothing_on_any_thread() -> packrnn::Result<()> {
    let (_alone, rng) = (ALONE.lock(), &mut Rng::new(1));
    for precision in [Precision::F32, Precision::Int8] {
        let device = Device::cpu().with_precision(precision)?;
        let (embedding, norm) = (Embedding::builder(50, 128).build(rng)?, LayerNorm::new(128)?);
        let lstm = Rnn::builder(packrnn::Cell::Lstm, 128, 128).num_layers(2).build(rng)?;
        let output = Linear::new(128, 2000, rng)?.for_inference(&device)?;
        let (mut streams, mut rows) =
            (Streams::new(&lstm.for_inference(&device)?)?, Rows::with_threads(3)?);
        let mut steps: Vec<_> =
            (0..40).map(|_| Ok((streams.join()?, 3))).collect::<packrnn::Result<_>>()?;
        let ids = Vec::from_iter((0..120).map(|_| rng.below(50)));
        let mut answer = |ready: &mut [(_, usize)]| {
            if let Some((client, _)) = ready.first_mut() {
                streams.leave(*client)?;
                *client = streams.join()?;
            }
            rows.embed(&embedding, &ids[..ready.iter().map(|(_, count)| count).sum()])?;
            streams.advance(ready, &mut rows)?;
            rows.layer_norm(&norm)?;
            rows.linear(&output)?;
            rows.softmax();
            packrnn::Result::Ok(())
        };
        answer(&mut steps)?;
        // Another thread is warm once it has had a task, which may take some rounds.
        let mut is_warm = false;
        for _ in 0..20 {
            let before = ON_ALL_THREADS.load(Relaxed);
            for _ in 0..100 {
                for (_, count) in &mut steps {
                    *count = rng.below(2) * rng.below(4);
                }
                answer(&mut steps[rng.below(41)..])?;
            }
            is_warm = ON_ALL_THREADS.load(Relaxed) == before;
            if is_warm {
                break;
            }
        }
        assert!(is_warm, "{precision}");
    }
    Ok(())
}

#[test]
fn a_step_of_one_stream_allocates_nothing_after_the_first() -> packrnn::Result<()> {
    let _alone = ALONE.lock();
    let lstm = Rnn::builder(packrnn::Cell::Lstm, 40, 256);
    let gru = Rnn::builder(packrnn::Cell::Gru, 40, 100);
    for config in [lstm.proj_size(64).zoneout(0.1).cell_zoneout(0.1), gru] {
        let (rnn, input) = (config.num_layers(3).build(&mut Rng::new(1))?, Array2::ones((1, 40)));
        let mut state = rnn.zero_state(1)?;
        rnn.step(&input, &mut state)?;
        let before = COUNT.get();
        for _ in 0..5 {
            rnn.step(&input, &mut state)?;
        }
        assert!(before > 0 && COUNT.get() == before);
    }
    Ok(())
}

/// A backward pass that is quadratic makes a whole gradient, or a table of all rows, at every step.
#[test]
fn ten_times_the_steps_allocate_at_most_twelve_times_as_much() -> anyhow::Result<()> {
    let _alone = ALONE.lock();
    for operation in loops::OPERATIONS {
        let bytes = |steps| {
            let (tape, loss) = loops::record(operation, steps)?;
            packrnn::release_buffers();
            let before = BYTES.get();
            tape.backward(&loss)?;
            anyhow::Ok(BYTES.get() - before)
        };
        let (short, long) = (bytes(200)?, bytes(2000)?);
        assert!(long <= 12 * short, "{operation}: {short} bytes, and then {long}");
    }
    Ok(())
}
