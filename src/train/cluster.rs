//! Data-parallel training across processes.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::place::Place;
use super::world::World;
use crate::error::ensure;
use crate::{Device, Error, Module, Result, Weights};

/// Where Open MPI, MPICH and its kin, and Slurm's `srun` put the count of ranks.
const LAUNCHERS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The processes that train one model together, over MPI. With one process every call does nothing.
///
/// Every rank must make the same calls in the same order. A rank that fails should return its
/// error from `main`. Dropping a cluster of several without [`Self::finish`] ends all of them through
/// `MPI_Abort`, as soon as the error is printed and within half a second.
///
/// ```
/// use packrnn::{Linear, Loss, Optimizer, Rng, Tape, ndarray::{Axis, array}, train::Cluster};
///
/// let cluster = Cluster::join()?;
/// let (mut model, mut optimizer) = (Linear::new(1, 1, &mut Rng::new(1))?, Optimizer::sgd(0.1));
/// cluster.broadcast_weights(&mut model)?;
///
/// let own = array![[1.0], [2.0], [3.0]].select(Axis(0), &cluster.share(&[1, 1, 1]));
/// let tape = Tape::recording();
/// let y = tape.linear(&model, &own)?;
/// let loss = tape.squared_error(&y, &own, Loss::Sum)?;
/// let mut gradients = tape.backward(&loss)?;
/// cluster.average_gradients(&model, &mut gradients, own.nrows())?;
/// gradients.clip_norm(1.0)?;
/// optimizer.step(&mut model, &gradients)?;
/// cluster.finish();
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Cluster {
    pub(super) world: Option<World>,
    place: Place,
}

impl Cluster {
    /// This process alone, whatever launched it.
    pub const fn single() -> Self {
        Self { world: None, place: Place { rank: 0, size: 1, local_rank: 0, peers: 1 } }
    }

    /// Joins the other ranks if `mpirun` or `srun` launched several, and is otherwise [single](Self::single).
    ///
    /// # Errors
    /// If there are several and this build lacks the feature `mpi`, or MPI does not connect them.
    pub fn join() -> Result<Self> {
        let count =
            |name: &'static str| Some((name, std::env::var(name).ok()?.parse::<usize>().ok()?));
        let Some((name, count)) =
            LAUNCHERS.into_iter().find_map(count).filter(|&(_, count)| count > 1)
        else {
            return Ok(Self::single());
        };
        let world = World::join(&format!("{name}={count}"))?;
        let place = world.place();
        let advice = "under Slurm, try srun --mpi=pmix; for separate runs, use `Cluster::single`";
        let expected = format_args!("{count} connected ranks ({advice})");
        ensure(place.size == count, "MPI", expected, place.size)?;
        Ok(Self { world: Some(world), place })
    }

    /// Leaves in good order, once all ranks are done.
    pub fn finish(self) {
        if let Some(mut world) = self.world {
            if let Some(group) = world.take_gpu_group() {
                // The work is done, so there is nothing that a failure here could spoil.
                group.finish().ok();
            }
            world.finish();
        }
    }

    /// This process's number, from 0. Rank 0 should be the one that prints and saves.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// The count of ranks.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// This process's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.place.local_rank
    }

    /// Parses a [`Device`], where `cuda` and `auto` stand for this rank's GPU. Each rank on a machine
    /// takes the next GPU that it can see. If the launcher shows a rank only one GPU, it takes that
    /// one.
    ///
    /// # Errors
    /// If the name is unknown, or it asks for a GPU that cannot be used.
    pub fn device(&self, name: &str) -> Result<Device> {
        match name {
            "cuda" | "auto" => {
                format!("{name}:{}", self.local_rank() % Device::visible_gpus().max(1)).parse()
            }
            _ => name.parse(),
        }
    }

    /// This rank's fair part of the cores that the launcher lets it use.
    pub fn threads(&self) -> usize {
        (std::thread::available_parallelism().map_or(1, usize::from) / self.place.peers).max(1)
    }

    /// This rank's part of a batch of sequences of these lengths, as rising indices. Ranks get about
    /// the same count of tokens, and may get none.
    pub fn share(&self, lengths: &[usize]) -> Vec<usize> {
        let mut order: Vec<_> = (0..lengths.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(lengths[index]));
        let mut loads = vec![0usize; self.size()];
        order.retain(|&index| {
            let lightest = (0..loads.len()).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            loads[lightest] = loads[lightest].saturating_add(lengths[index]);
            lightest == self.rank()
        });
        order.sort_unstable();
        order
    }

    /// Gives every rank the first rank's weights.
    ///
    /// # Errors
    /// If the models differ in shape.
    pub fn broadcast_weights(&self, model: &mut (impl Module + ?Sized)) -> Result<()> {
        if self.size() == 1 {
            return Ok(());
        }
        let bytes =
            self.broadcast(if self.rank() == 0 { model.weights().to_bytes()? } else { Vec::new() });
        model.load_weights(&Weights::from_safetensors(
            Path::new("the first rank's weights"),
            &bytes,
        )?)
    }

    /// Every rank's `value`, in order of rank: for losses to report, or states to save.
    ///
    /// # Errors
    /// If the value does not survive JSON, as a NaN does not.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let broken = |error| Error::invalid("gather", "data that JSON can hold", error);
        let all = self.gather_bytes(serde_json::to_vec(value).map_err(broken)?);
        all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(broken)).collect()
    }

    pub(crate) fn gather_bytes(&self, own: Vec<u8>) -> Vec<Vec<u8>> {
        match &self.world {
            Some(world) => world.gather(&own),
            None => vec![own],
        }
    }

    /// The first rank's bytes.
    pub(crate) fn broadcast(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some(world) = &self.world {
            world.broadcast(&mut bytes);
        }
        bytes
    }
}
