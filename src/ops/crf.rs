//! A linear-chain CRF over K tags. N counts tokens, and B sequences.

use super::broadcast::sum_to;
use super::views::location_of;
use crate::cpu::kernels::crf as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::Gpu;
use crate::cuda::kernels::crf as cuda;
use crate::device::{HOST, Location};
use crate::indices::{Indices, Segments};
use crate::primitives::Paths;
use crate::{Result, Tensor};

/// The scores of all the paths that reach each tag of each token, or of the best one.
pub struct CrfLattice {
    bounds: Indices,
    rows: Indices,
    table: Tensor,
    incoming: Tensor,
    scores: Tensor,
}

impl CrfLattice {
    /// `emissions` are `[N, K]`. `table` is `[K + 2, K]`: the scores from each tag to each, then those
    /// of the first tag, and those of the last.
    pub fn new(
        sequences: Segments,
        table: &Tensor,
        emissions: &Tensor,
        paths: Paths,
    ) -> Result<Self> {
        let location = location_of([table, emissions]);
        let mut lattice = Self {
            bounds: sequences.bounds.clone(),
            rows: sequences.rows.clone(),
            table: table.moved_to(location)?,
            incoming: Tensor::unfilled(location, emissions.shape())?,
            scores: Tensor::unfilled(location, emissions.shape())?,
        };
        match location {
            HOST => {
                let out = [lattice.incoming.matrix_mut(1)?, lattice.scores.matrix_mut(1)?];
                let chain = cpu::Chain { sequences, table: table.matrix(1)? };
                cpu::forward(Threads::all(), out, chain, emissions.matrix(1)?, paths);
            }
            Some(gpu) => lattice.on_gpu(gpu)?.forward(&emissions.matrix_on(gpu, 1)?, paths)?,
        }
        Ok(lattice)
    }

    /// `[B]`: the negative log-likelihood of each sequence's `tags`.
    pub fn losses(&self, tags: &Indices) -> Result<Tensor> {
        let mut losses = Tensor::unfilled(self.location(), &[self.sequences().count()])?;
        match self.location() {
            HOST => {
                let (chain, lattice) = self.on_cpu()?;
                cpu::losses(losses.values_mut()?, chain, lattice, tags);
            }
            Some(gpu) => self.on_gpu(gpu)?.losses(&losses.array_on(gpu)?, tags)?,
        }
        Ok(losses)
    }

    /// The gradients of the emissions and of the table, from those of the losses.
    pub fn losses_backward(&self, tags: &Indices, d_losses: &Tensor) -> Result<[Tensor; 2]> {
        let [d_emissions, d_tables] = self.backward(Some((tags, d_losses)))?;
        Ok([d_emissions, sum_to(d_tables, self.table.shape())?])
    }

    /// `[N, K]`: each token's probability of each tag.
    pub fn marginals(&self) -> Result<Tensor> {
        self.backward(None).map(|[marginals, _]| marginals)
    }

    /// `[N]`: each token's tag on the best path, or [`NO_PATH`](crate::primitives::NO_PATH).
    pub fn best_tags(&self) -> Result<Tensor> {
        let mut tags = Tensor::unfilled(self.location(), &[self.rows.len()])?;
        match self.location() {
            HOST => cpu::trace_back(tags.values_mut()?, self.on_cpu()?.0, self.scores.matrix(1)?),
            Some(gpu) => self.on_gpu(gpu)?.trace_back(&tags.array_on(gpu)?)?,
        }
        Ok(tags)
    }

    /// Each sequence has its own gradient of the table, so that no two threads add to one sum.
    fn backward(&self, truth: Option<(&Indices, &Tensor)>) -> Result<[Tensor; 2]> {
        let tables_shape = [&[self.sequences().count()], self.table.shape()].concat();
        let mut d_emissions = Tensor::unfilled(self.location(), self.scores.shape())?;
        let mut d_tables = Tensor::unfilled(self.location(), &tables_shape)?;
        let (tags, d_losses) = truth.unzip();
        match self.location() {
            HOST => {
                let (chain, lattice) = self.on_cpu()?;
                let truth =
                    tags.map(|tags| &tags[..]).zip(d_losses.map(Tensor::values).transpose()?);
                let (d_emissions, d_tables) = (d_emissions.matrix_mut(1)?, d_tables.matrix_mut(1)?);
                cpu::backward(Threads::all(), d_emissions, d_tables, chain, lattice, truth);
            }
            Some(gpu) => {
                let d_losses = d_losses.map(|d| d.array_on(gpu)).transpose()?;
                let (d_emissions, d_tables) =
                    (d_emissions.matrix_on(gpu, 1)?, d_tables.matrix_on(gpu, 1)?);
                self.on_gpu(gpu)?.backward(&d_emissions, &d_tables, tags.zip(d_losses.as_ref()))?;
            }
        }
        Ok([d_emissions, d_tables])
    }

    fn location(&self) -> Location {
        self.scores.location()
    }

    fn sequences(&self) -> Segments<'_> {
        Segments { bounds: &self.bounds, rows: &self.rows }
    }

    fn on_cpu(&self) -> Result<(cpu::Chain<'_>, cpu::Lattice<'_>)> {
        Ok((
            cpu::Chain { sequences: self.sequences(), table: self.table.matrix(1)? },
            cpu::Lattice { incoming: self.incoming.matrix(1)?, scores: self.scores.matrix(1)? },
        ))
    }

    fn on_gpu(&self, gpu: &'static Gpu) -> Result<cuda::Chain> {
        let on_gpu = |x: &Tensor| x.matrix_on(gpu, 1);
        cuda::Chain::new(
            self.sequences(),
            on_gpu(&self.table)?,
            on_gpu(&self.incoming)?,
            on_gpu(&self.scores)?,
        )
    }
}
