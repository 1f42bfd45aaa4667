//! Work that goes through each sequence of a ragged batch in turn, and writes to its tokens' rows.

use std::marker::PhantomData;

use super::{CHUNK, Threads};
use crate::cpu::memory::{MatMut, SharedMat};
use crate::indices::Segments;

/// The rows of a matrix that belong to one sequence, by step.
pub struct Tokens<'a> {
    matrix: SharedMat<'a>,
    rows: &'a [usize],
    exclusive: PhantomData<&'a mut [f32]>,
}

impl Tokens<'_> {
    #[inline]
    pub fn at(&mut self, step: usize) -> &mut [f32] {
        let row = self.rows[step];
        // SAFETY: no other sequence has this row, and `self` stays borrowed while the slice lives.
        #[expect(unsafe_code)]
        unsafe { self.matrix.write(row..row + 1, 0..self.matrix.cols()) }.into_row(0)
    }
}

impl Threads {
    /// Calls `task` for each sequence, with its item of `own` and its rows of each matrix. All the
    /// sequences together cost about `cost` floats of traffic.
    pub fn for_sequences<T: Send, const N: usize>(
        self,
        sequences: Segments,
        matrices: [MatMut; N],
        own: impl IntoIterator<Item = T>,
        cost: usize,
        task: impl Fn(usize, [Tokens; N], T) + Sync,
    ) {
        let mut is_taken = vec![false; sequences.rows.len()];
        for &row in sequences.rows.iter() {
            assert!(!std::mem::replace(&mut is_taken[row], true), "two tokens share a row");
        }
        let shared = matrices.map(MatMut::into_shared);
        let items = (0..sequences.count()).zip(own);
        self.at_most(cost / CHUNK).map(items, |(sequence, own)| {
            let rows = sequences.members(sequence);
            task(
                sequence,
                shared.map(|matrix| Tokens { matrix, rows, exclusive: PhantomData }),
                own,
            )
        });
    }
}
