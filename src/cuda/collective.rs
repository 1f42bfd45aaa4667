//! Sums across the GPUs of several processes, by NCCL.

use super::api::{Handle, Nccl, UniqueId, ncclFloat32, ncclSum};
use super::array::Array;
use super::gpu::Gpu;
use super::libraries::{NCCL, required};
use crate::{Error, Result};

/// What one process makes, and all then join by.
pub type CollectiveId = Vec<u8>;

/// One process's part in a group. Each must have a GPU of its own, and make the same calls.
pub struct Collective {
    pub gpu: &'static Gpu,
    nccl: &'static Nccl,
    communicator: Handle,
}

impl Collective {
    pub fn is_installed() -> bool {
        required(&NCCL).is_ok()
    }

    pub fn new_id() -> Result<CollectiveId> {
        let mut id = UniqueId([0; _]);
        // SAFETY: the id has a place to go.
        #[expect(unsafe_code)]
        unsafe { required(&NCCL)?.ncclGetUniqueId(&mut id) }?;
        Ok(id.0.into())
    }

    /// It waits until all `ranks` have joined.
    pub fn join(gpu: &'static Gpu, id: CollectiveId, rank: usize, ranks: usize) -> Result<Self> {
        let id = UniqueId(id.try_into().map_err(|_| Error::device("NCCL's id is cut short"))?);
        let (nccl, mut communicator) = (required(&NCCL)?, 0);
        // NCCL takes its memory from the driver.
        gpu.free_idle()?;
        let _queue = gpu.queue()?;
        // SAFETY: the GPU is this thread's, and the communicator has a place to go.
        #[expect(unsafe_code)]
        unsafe { nccl.ncclCommInitRank(&mut communicator, ranks as i32, id, rank as i32) }?;
        Ok(Self { gpu, nccl, communicator })
    }

    /// Replaces each array of f32 by its sum over the group. The host does not wait for that.
    pub fn sum(&self, arrays: &[Array]) -> Result<()> {
        let queue = self.gpu.queue()?;
        // SAFETY: each array has the elements that the call is told of. The group is always ended.
        #[expect(unsafe_code)]
        unsafe {
            self.nccl.ncclGroupStart()?;
            let queued = arrays.iter().filter(|array| array.len() > 0).try_for_each(|array| {
                self.nccl.ncclAllReduce(
                    array.address(),
                    array.address(),
                    array.len(),
                    ncclFloat32,
                    ncclSum,
                    self.communicator,
                    queue.stream,
                )
            });
            queued.and(self.nccl.ncclGroupEnd())
        }
    }

    /// Leaves in good order. Dropping does not, since after a failure it could wait for ever.
    pub fn finish(self) -> Result<()> {
        let mut queue = self.gpu.queue()?;
        self.gpu.wait(&mut queue)?;
        // SAFETY: the communicator has no work left, and is not used again.
        #[expect(unsafe_code)]
        unsafe {
            self.nccl.ncclCommDestroy(self.communicator)
        }
    }
}
