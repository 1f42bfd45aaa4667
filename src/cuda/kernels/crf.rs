//! A linear-chain CRF: the forward algorithm, its gradient, and Viterbi's traceback.

use super::segments::SegmentTables;
use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Matrix};
use crate::indices::{Indices, Segments};
use crate::primitives::Paths;

/// A chain with its lattice.
pub struct Chain {
    count: usize,
    sequences: SegmentTables,
    table: Matrix,
    incoming: Matrix,
    scores: Matrix,
}

/// The `Chain` of `crf.cu`, which has no lattice.
impl Argument for Chain {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.sequences, &self.table]);
    }
}

/// Its number in `paths.cuh`.
impl Argument for Paths {
    fn pack(&self, out: &mut Packed) {
        u32::from(*self == Self::Best).pack(out);
    }
}

impl Chain {
    pub fn new(
        sequences: Segments,
        table: Matrix,
        incoming: Matrix,
        scores: Matrix,
    ) -> Result<Self> {
        let (count, sequences) = (sequences.count(), SegmentTables::on(table.gpu(), sequences)?);
        Ok(Self { count, sequences, table, incoming, scores })
    }

    /// Fills the lattice.
    pub fn forward(&self, emissions: &Matrix, paths: Paths) -> Result<()> {
        let Self { count, incoming, scores, .. } = self;
        scores.gpu().launch(
            "crf_forward",
            Work::Blocks(*count),
            &[incoming, scores, self, emissions, &paths],
        )
    }

    pub fn losses(&self, out: &Array, tags: &Indices) -> Result<()> {
        let (Self { count, incoming, scores, .. }, tags) =
            (self, Array::of_indices(out.gpu(), tags)?);
        out.gpu().launch(
            "crf_losses_in_f64",
            Work::Warps(*count),
            &[out, self, incoming, scores, &tags],
        )
    }

    pub fn backward(
        &self,
        d_emissions: &Matrix,
        d_tables: &Matrix,
        truth: Option<(&Indices, &Array)>,
    ) -> Result<()> {
        let (Self { count, incoming, scores, .. }, (tags, d_losses)) = (self, truth.unzip());
        let tags = tags.map(|tags| Array::of_indices(scores.gpu(), tags)).transpose()?;
        scores.gpu().launch(
            "crf_backward",
            Work::Blocks(*count),
            &[d_emissions, d_tables, self, incoming, scores, &tags.as_ref(), &d_losses],
        )
    }

    pub fn trace_back(&self, out: &Array) -> Result<()> {
        out.gpu().launch("crf_trace_back", Work::Warps(self.count), &[out, self, &self.scores])
    }
}
