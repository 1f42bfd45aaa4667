//! `h = a * h_before + b` along each sequence, forward and backward.

use fearless_simd::prelude::*;

use crate::cpu::memory::{Buffer, Mat, MatMut, prefetch_row};
use crate::cpu::simd::math::flush;
use crate::cpu::threads::Threads;
use crate::indices::Segments;

/// What both passes read.
#[derive(Clone, Copy)]
pub struct Recurrence<'a> {
    /// Each sequence's rows, in the order in which they are read.
    pub sequences: Segments<'a>,
    pub a: Mat<'a>,
    /// A row for each sequence.
    pub initial: Mat<'a>,
}

pub fn forward(threads: Threads, h: MatMut, recurrence: Recurrence, b: Mat) {
    let Recurrence { sequences, a, initial } = recurrence;
    threads.for_sequences(sequences, [h], 0.., 3 * b.rows() * b.cols(), |sequence, [mut h], _| {
        let (rows, mut state) = (sequences.members(sequence), Buffer::scratch(b.cols()));
        let state = &mut *state;
        state.copy_from_slice(initial.row(sequence));
        vectorized!(|simd| for (step, &row) in rows.iter().enumerate() {
            if let Some(&soon) = rows.get(step + 1) {
                prefetch_row(a.row(soon));
                prefetch_row(b.row(soon));
            }
            let (a, b, h) = (a.row(row), b.row(row), h.at(step));
            for_spans!(simd, h.len(), |span| {
                let new = flush(simd, span.load(a).mul_add(span.load(state), span.load(b)));
                span.store(state, new);
                span.store(h, new)
            });
        });
    });
}

/// `gradients` are those of `a` and `b`.
pub fn backward(
    threads: Threads,
    gradients: [MatMut; 2],
    d_initial: MatMut,
    recurrence: Recurrence,
    h: Mat,
    d_h: Mat,
) {
    let Recurrence { sequences, a, initial } = recurrence;
    let (d_initial, cost) = (d_initial.into_rows(), 5 * h.rows() * h.cols());
    threads.for_sequences(sequences, gradients, d_initial, cost, |sequence, gradients, d_state| {
        let (rows, [mut d_a, mut d_b]) = (sequences.members(sequence), gradients);
        d_state.fill(0.0);
        vectorized!(|simd| for (step, &row) in rows.iter().enumerate().rev() {
            let mut before = initial.row(sequence);
            if let Some(&soon) = rows[..step].last() {
                prefetch_row(a.row(soon));
                prefetch_row(d_h.row(soon));
                before = h.row(soon);
            }
            let (a, d_h, d_a, d_b) = (a.row(row), d_h.row(row), d_a.at(step), d_b.at(step));
            for_spans!(simd, a.len(), |span| {
                let d = span.load(d_h) + span.load(d_state);
                span.store(d_b, d);
                span.store(d_a, d * span.load(before));
                span.store(d_state, flush(simd, d * span.load(a)))
            });
        });
    });
}
