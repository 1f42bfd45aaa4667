//! Sums across the GPUs of several processes.

use serde::{Deserialize, Serialize};

use crate::cuda::{Collective, CollectiveId};
use crate::device::Location;
use crate::{Error, Result, Tensor};

/// What a process tells the others, so that all decide alike whether they can form a [`GpuGroup`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Offer {
    NoGpu,
    NoNccl,
    /// The GPU's UUID.
    Gpu([u8; 16]),
}

impl Offer {
    pub fn of(location: Location) -> Self {
        match location {
            Some(gpu) if Collective::is_installed() => Self::Gpu(gpu.hardware.uuid),
            Some(_) => Self::NoNccl,
            None => Self::NoGpu,
        }
    }

    /// Why the processes that made these offers cannot form a group, if they cannot.
    pub fn obstacle(all: &[Self]) -> Option<String> {
        all.iter().enumerate().find_map(|(rank, offer)| match offer {
            Self::NoGpu => Some(format!("rank {rank} is on a CPU")),
            Self::NoNccl => Some(format!("rank {rank} lacks NCCL")),
            Self::Gpu(_) => {
                let other = all[..rank].iter().position(|earlier| earlier == offer)?;
                Some(format!("ranks {other} and {rank} share a GPU"))
            }
        })
    }
}

/// Processes that sum tensors without moving them to the host.
pub struct GpuGroup(Collective);

impl GpuGroup {
    /// One process makes this, and gives it to all.
    pub fn new_id() -> Result<CollectiveId> {
        Collective::new_id()
    }

    pub fn join(location: Location, id: CollectiveId, rank: usize, ranks: usize) -> Result<Self> {
        let gpu = location.ok_or_else(|| Error::device("NCCL needs a GPU on every rank"))?;
        Collective::join(gpu, id, rank, ranks).map(Self)
    }

    /// Replaces each tensor by its sum over the group.
    pub fn sum<'a>(&self, tensors: impl Iterator<Item = &'a mut Tensor>) -> Result<()> {
        let arrays = tensors.map(|tensor| tensor.array_mut_on(self.0.gpu));
        self.0.sum(&arrays.collect::<Result<Vec<_>>>()?)
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish()
    }
}
