//! CTC over C classes. N counts frames, and B sequences.

use crate::cpu::kernels::ctc as cpu;
use crate::cpu::kernels::prefix_search::prefix_search;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::ctc::Alignments;
use crate::device::HOST;
use crate::indices::{Indices, Segments};
use crate::primitives::{CtcStates, Paths, Transcript};
use crate::{Result, Tensor};

/// The scores of all the alignments that reach each state in each frame, or of the best one.
pub struct CtcLattices {
    bounds: Indices,
    rows: Indices,
    states: CtcStates,
    classes: usize,
    cells: Tensor,
    /// `[B]`: each target's negative log-likelihood, which may be infinite.
    pub losses: Tensor,
}

impl CtcLattices {
    /// `log_probabilities` are `[N, C]`.
    pub fn new(
        frames: Segments,
        states: CtcStates,
        log_probabilities: &Tensor,
        paths: Paths,
    ) -> Result<Self> {
        let location = log_probabilities.location();
        let mut cells = Tensor::unfilled(location, &[states.lattice_bounds[frames.count()]])?;
        let mut losses = Tensor::unfilled(location, &[frames.count()])?;
        match location {
            HOST => {
                let (cells, losses, x) =
                    (cells.values_mut()?, losses.values_mut()?, log_probabilities.matrix(1)?);
                cpu::forward(Threads::all(), cells, losses, frames, &states, x, paths);
            }
            Some(gpu) => {
                let (cells, losses, x) = (
                    cells.array_on(gpu)?,
                    losses.array_on(gpu)?,
                    log_probabilities.matrix_on(gpu, 1)?,
                );
                Alignments::on(gpu, frames, &states)?.forward(&cells, &losses, &x, paths)?;
            }
        }
        let (bounds, rows) = (frames.bounds.clone(), frames.rows.clone());
        Ok(Self { bounds, rows, states, classes: log_probabilities.shape()[1], cells, losses })
    }

    /// The gradient of the log-probabilities, from those of the losses.
    pub fn backward(&self, d_losses: &Tensor) -> Result<Tensor> {
        let Self { states, cells, .. } = self;
        let mut d = Tensor::unfilled(cells.location(), &[self.rows.len(), self.classes])?;
        match d.location() {
            HOST => cpu::backward(
                Threads::all(),
                d.matrix_mut(1)?,
                self.frames(),
                states,
                cells.values()?,
                d_losses.values()?,
            ),
            Some(gpu) => {
                let (d, cells) = (d.matrix_on(gpu, 1)?, cells.array_on(gpu)?);
                Alignments::on(gpu, self.frames(), states)?.backward(
                    &d,
                    &cells,
                    &d_losses.array_on(gpu)?,
                )?;
            }
        }
        Ok(d)
    }

    /// `[N]`: each frame's class on the best alignment, or [`NO_PATH`](crate::primitives::NO_PATH).
    pub fn best_classes(&self) -> Result<Tensor> {
        let Self { states, cells, .. } = self;
        let mut best = Tensor::unfilled(cells.location(), &[self.rows.len()])?;
        match best.location() {
            HOST => cpu::trace_back(best.values_mut()?, self.frames(), states, cells.values()?),
            Some(gpu) => Alignments::on(gpu, self.frames(), states)?
                .trace_back(&best.array_on(gpu)?, &cells.array_on(gpu)?)?,
        }
        Ok(best)
    }

    fn frames(&self) -> Segments<'_> {
        Segments { bounds: &self.bounds, rows: &self.rows }
    }
}

/// Each sequence's likeliest transcripts, or `None` for one with NaN or +inf. The search follows
/// pointers, so it runs on the host.
pub fn ctc_beam_search(
    frames: Segments,
    log_probabilities: &Tensor,
    blank: usize,
    width: usize,
) -> Result<Vec<Option<Vec<Transcript>>>> {
    let all = log_probabilities.matrix(1)?;
    let search = |sequence| prefix_search(all, frames.members(sequence), blank, width);
    Ok(Threads::all().map(0..frames.count(), search))
}
