//! A linear-chain CRF over K tags: the forward algorithm, its gradient, and Viterbi's traceback.
//!
//! Each token's scores are shifted so that the best is 0, and no sum of shifts is ever needed. So a
//! long sequence is as exact as a short one.

use fearless_simd::prelude::*;

use super::elementwise::combine;
use super::softmax::{
    normalise, normaliser, probabilities_or_zeros, rescale, subtract_largest, zeros,
};
use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cpu::simd::math::{exp_of_negative, ln_of_sum, or_zero};
use crate::cpu::simd::{Span, Vector};
use crate::cpu::threads::{Threads, Tokens};
use crate::indices::Segments;
use crate::primitives::{Binary, NO_PATH, Paths};

/// An exponential costs about as much as moving this many floats.
const EXP_COST: usize = 4;

#[derive(Clone, Copy)]
pub struct Chain<'a> {
    pub sequences: Segments<'a>,
    /// `[K + 2, K]`: the scores from each tag to each, then those of the first tag, and of the last.
    pub table: Mat<'a>,
}

/// What [`forward`] wrote. Both are `[N, K]`.
#[derive(Clone, Copy)]
pub struct Lattice<'a> {
    /// The score of the paths that reach each tag of a token, from the scores of the token before.
    pub incoming: Mat<'a>,
    /// The same with the token's emissions, less the largest.
    pub scores: Mat<'a>,
}

impl Chain<'_> {
    fn tags(self) -> usize {
        self.table.cols()
    }

    fn start_row(self) -> usize {
        self.tags()
    }

    fn end_row(self) -> usize {
        self.tags() + 1
    }

    fn cost(self) -> usize {
        (EXP_COST * self.sequences.rows.len()).saturating_mul(self.tags() * self.tags())
    }

    /// Fills `out` with the scores of ending at each tag of the token in `row`.
    fn ends(self, out: &mut [f32], lattice: Lattice, row: usize) {
        out.copy_from_slice(lattice.scores.row(row));
        combine(Binary::Add, out, self.table.row(self.end_row()));
    }
}

/// Fills the two matrices of a [`Lattice`].
pub fn forward(threads: Threads, lattice: [MatMut; 2], chain: Chain, emissions: Mat, paths: Paths) {
    let Chain { sequences, table } = chain;
    threads.for_sequences(sequences, lattice, 0.., chain.cost(), |sequence, lattice, _| {
        let [mut incoming, mut scores] = lattice;
        vectorized!(|simd| for (step, &row) in sequences.members(sequence).iter().enumerate() {
            let incoming = incoming.at(step);
            if step == 0 {
                incoming.copy_from_slice(table.row(chain.start_row()));
            } else {
                let before = scores.at(step - 1);
                for_spans!(simd, chain.tags(), |span| {
                    span.store(incoming, join_paths(span, before, table, paths))
                });
            }
            let (scores, emissions) = (scores.at(step), emissions.row(row));
            for_spans!(simd, chain.tags(), |span| {
                span.store(scores, span.load(incoming) + span.load(emissions))
            });
            subtract_largest(simd, scores);
        });
    });
}

/// The score of reaching the tags in `span` from any tag with the scores `before`.
#[inline(always)]
fn join_paths<S: Simd>(span: Span<S>, before: &[f32], table: Mat, paths: Paths) -> Vector<S> {
    let mut best = span.splat(f32::NEG_INFINITY);
    for (from, &score) in before.iter().enumerate() {
        best = best.max(span.load(table.row(from)) + score);
    }
    if paths == Paths::Best {
        return best;
    }
    let (shift, mut sum) = (or_zero(span.simd, best), span.splat(0.0));
    for (from, &score) in before.iter().enumerate() {
        sum += exp_of_negative(span.simd, span.load(table.row(from)) + score - shift);
    }
    shift + ln_of_sum(span.simd, sum)
}

/// Each sequence's negative log-likelihood of `tags`: the sum over its tokens of that of the token's
/// tag, given the next one.
pub fn losses(out: &mut [f32], chain: Chain, lattice: Lattice, tags: &[usize]) {
    let mut ends = Buffer::scratch(chain.tags());
    let surprise = |all: f32, own: f32| match own {
        f32::NEG_INFINITY => f64::INFINITY,
        _ => f64::from(all - own),
    };
    for (sequence, out) in out.iter_mut().enumerate() {
        let (rows, mut loss) = (chain.sequences.members(sequence), 0.0);
        for (&row, &next) in rows.iter().zip(rows.iter().skip(1)) {
            let (from, to) = (tags[row], tags[next]);
            let own = lattice.scores.row(row)[from] + chain.table.row(from)[to];
            loss += surprise(lattice.incoming.row(next)[to], own);
        }
        if let Some(&last) = rows.last() {
            chain.ends(&mut ends, lattice, last);
            let all = normaliser(&ends);
            loss += surprise(all.max + all.sum.ln(), ends[tags[last]]);
        }
        *out = loss as f32;
    }
}

/// The gradients of the [`losses`], given `truth`: the tags, and the gradient of each loss. Without it,
/// `d_emissions` gets each token's probability of each tag. `d_tables` has a row for each sequence.
pub fn backward(
    threads: Threads,
    d_emissions: MatMut,
    d_tables: MatMut,
    chain: Chain,
    lattice: Lattice,
    truth: Option<(&[usize], &[f32])>,
) {
    let (sequences, count) = (chain.sequences, chain.tags());
    let task = |sequence: usize, [mut d_emissions]: [Tokens; 1], d_table: &mut [f32]| {
        d_table.fill(0.0);
        let rows = sequences.members(sequence);
        let Some(&last) = rows.last() else { return };
        // Each tag's probability at this token, and at the one before.
        let (mut here, mut before) = (Buffer::scratch(count), Buffer::scratch(count));
        chain.ends(&mut here, lattice, last);
        probabilities_or_zeros(&mut here);
        d_table[chain.end_row() * count..].copy_from_slice(&here);

        for (step, &row) in rows.iter().enumerate().rev() {
            let d_emissions = d_emissions.at(step);
            d_emissions.copy_from_slice(&here);
            if let Some((tags, d_losses)) = truth {
                let from = rows[..step].last().map_or(chain.start_row(), |&row| tags[row]);
                d_table[from * count + tags[row]] -= 1.0;
                d_emissions[tags[row]] -= 1.0;
                rescale(d_emissions, d_losses[sequence], 0.0);
            }
            if let Some(&earlier) = rows[..step].last() {
                let (scores, incoming) = (lattice.scores.row(earlier), lattice.incoming.row(row));
                step_back(&mut before, d_table, &here, chain.table, scores, incoming);
                std::mem::swap(&mut here, &mut before);
            }
        }
        combine(Binary::Add, &mut d_table[chain.start_row() * count..][..count], &here);
        if let Some((tags, d_losses)) = truth {
            d_table[chain.end_row() * count + tags[last]] -= 1.0;
            rescale(d_table, d_losses[sequence], 0.0);
        }
    };
    threads.for_sequences(sequences, [d_emissions], d_tables.into_rows(), chain.cost(), task);
}

/// Shares out each tag's probability `here` among the tags `before`, by how much of its `incoming` score
/// each brought. It adds these shares, the probabilities of the transitions, to `d_table`.
fn step_back(
    before: &mut [f32],
    d_table: &mut [f32],
    here: &[f32],
    table: Mat,
    scores_before: &[f32],
    incoming: &[f32],
) {
    vectorized!(|simd| for (from, d_row) in
        d_table.chunks_mut(here.len()).take(here.len()).enumerate()
    {
        let mut sum = zeros(simd);
        for_spans!(simd, here.len(), |span| {
            let own = span.load(table.row(from)) + scores_before[from];
            let share =
                exp_of_negative(simd, own - or_zero(simd, span.load(incoming))) * span.load(here);
            span.store(d_row, span.load(d_row) + share);
            sum += share;
        });
        before[from] = sum.reduce_sum();
    });
    normalise(before);
}

/// Writes each token's tag on the best path, from a lattice of [`Paths::Best`].
pub fn trace_back(out: &mut [f32], chain: Chain, scores: Mat) {
    for sequence in 0..chain.sequences.count() {
        let mut next = None;
        for &row in chain.sequences.members(sequence).iter().rev() {
            let onward = |tag: usize| match next {
                Some(next) => chain.table.row(tag)[next],
                None => chain.table.row(chain.end_row())[tag],
            };
            let (mut best_tag, mut best) = (0, f32::NEG_INFINITY);
            for (tag, score) in scores.row(row).iter().enumerate() {
                let score = score + onward(tag);
                if score > best || score.is_nan() {
                    (best_tag, best) = (tag, score);
                }
            }
            out[row] = if best.is_finite() { best_tag as f32 } else { NO_PATH };
            next = Some(best_tag);
        }
    }
}
