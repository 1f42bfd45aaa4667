//! CTC: the forward algorithm, its gradient, and the traceback of the best alignment.

use super::copy::fill;
use super::segments::SegmentTables;
use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Element, Gpu, Matrix};
use crate::indices::Segments;
use crate::primitives::{CtcStates, Paths};

/// Each sequence's frames and states.
pub struct Alignments {
    count: usize,
    frames: SegmentTables,
    states: SegmentTables,
    lattice_bounds: Array,
}

impl Argument for Alignments {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.frames, &self.states, &self.lattice_bounds]);
    }
}

impl Alignments {
    pub fn on(gpu: &'static Gpu, frames: Segments, states: &CtcStates) -> Result<Self> {
        Ok(Self {
            count: frames.count(),
            frames: SegmentTables::on(gpu, frames)?,
            states: SegmentTables::on(
                gpu,
                Segments { bounds: &states.bounds, rows: &states.classes },
            )?,
            lattice_bounds: Array::of_indices(gpu, &states.lattice_bounds)?,
        })
    }

    pub fn forward(
        &self,
        lattices: &Array,
        losses: &Array,
        log_probabilities: &Matrix,
        paths: Paths,
    ) -> Result<()> {
        let work = Work::Blocks(self.count);
        losses.gpu().launch(
            "ctc_forward_in_f64",
            work,
            &[lattices, losses, self, log_probabilities, &paths],
        )
    }

    pub fn backward(
        &self,
        d_log_probabilities: &Matrix,
        lattices: &Array,
        d_losses: &Array,
    ) -> Result<()> {
        let (gpu, work) = (lattices.gpu(), Work::Blocks(self.count));
        let probabilities = Array::unfilled(gpu, lattices.len(), Element::F32)?;
        fill(d_log_probabilities, 0.0)?;
        gpu.launch(
            "ctc_backward",
            work,
            &[d_log_probabilities, &probabilities, self, lattices, d_losses],
        )
    }

    pub fn trace_back(&self, out: &Array, lattices: &Array) -> Result<()> {
        out.gpu().launch("ctc_trace_back", Work::Threads(self.count), &[out, self, lattices])
    }
}
