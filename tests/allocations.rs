//! Counts allocations, which takes an allocator and so a binary of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use packrnn::{Rng, Rnn, ndarray::Array2};

#[path = "../benches/measure/loops.rs"]
mod loops;

struct Counting;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });
thread_local!(static BYTES: Cell<usize> = const { Cell::new(0) });

// SAFETY: every call goes on to the system's allocator.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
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

#[test]
fn a_step_of_one_stream_allocates_nothing_after_the_first() -> packrnn::Result<()> {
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
