//! The MPI calls that a [`Cluster`](super::Cluster) is made of.

use std::cell::Cell;
use std::sync::{OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::place::Place;
use crate::ops::GpuGroup;
use crate::{Error, Result};

/// Elements in one message. MPI counts them in 32 bits, and a piece of this size stays in cache.
const PIECE: usize = 1 << 18;

/// How long a rank that has failed may take to say why.
const GRACE: Duration = Duration::from_millis(500);

pub struct World {
    universe: Option<Universe>,
    gpu_group: OnceLock<GpuGroup>,
}

impl World {
    pub fn join(launcher: &str) -> Result<Self> {
        // Any one thread at a time may call, so a loop can run inside a rayon pool.
        let joined = mpi::initialize_with_threading(mpi::Threading::Serialized);
        let (universe, _) = joined.ok_or_else(|| {
            Error::invalid(launcher, "one Cluster in a process", "MPI started already")
        })?;
        Ok(Self { universe: Some(universe), gpu_group: OnceLock::new() })
    }

    pub fn place(&self) -> Place {
        let world = SimpleCommunicator::world();
        let machine = world.split_shared(0);
        // Ranks that the launcher bound to the same cores have to share them.
        let cores = allowed_cores();
        let peers = gather_on(&machine, cores.as_bytes())
            .iter()
            .filter(|own| *own == cores.as_bytes())
            .count();
        Place {
            rank: world.rank() as usize,
            size: world.size() as usize,
            local_rank: machine.rank() as usize,
            peers,
        }
    }

    pub fn sum(&self, values: &mut [f32]) {
        let mut own = vec![0.0; values.len().min(PIECE)];
        for piece in values.chunks_mut(PIECE) {
            own[..piece.len()].copy_from_slice(piece);
            SimpleCommunicator::world().all_reduce_into(
                &own[..piece.len()],
                piece,
                SystemOperation::sum(),
            );
        }
    }

    pub fn gather(&self, own: &[u8]) -> Vec<Vec<u8>> {
        gather_on(&SimpleCommunicator::world(), own)
    }

    pub fn broadcast(&self, bytes: &mut Vec<u8>) {
        let (world, mut len) = (SimpleCommunicator::world(), bytes.len() as u64);
        world.process_at_rank(0).broadcast_into(&mut len);
        bytes.resize(len as usize, 0);
        for piece in bytes.chunks_mut(PIECE) {
            world.process_at_rank(0).broadcast_into(piece);
        }
    }

    /// The same ranks' GPUs, once they have summed something.
    pub fn gpu_group(&self) -> &OnceLock<GpuGroup> {
        &self.gpu_group
    }

    pub fn take_gpu_group(&mut self) -> Option<GpuGroup> {
        self.gpu_group.take()
    }

    pub fn finish(mut self) {
        drop(self.universe.take());
    }
}

/// A rank that leaves without finishing must not finalise MPI, which would wait for the others. It
/// ends them instead.
impl Drop for World {
    fn drop(&mut self) {
        if let Some(universe) = self.universe.take() {
            std::mem::forget(universe);
            PENDING_ABORT.set(Some(PendingAbort::start()));
        }
    }
}

thread_local!(static PENDING_ABORT: Cell<Option<PendingAbort>> = const { Cell::new(None) });

/// A call of `MPI_Abort` that is put off, because an error that is on its way out of `main` has not
/// been printed yet. It comes when this is dropped as its thread ends, or else after [`GRACE`].
struct PendingAbort {
    hurry: mpsc::Sender<()>,
    caller: Option<JoinHandle<()>>,
}

impl PendingAbort {
    fn start() -> Self {
        let (hurry, signal) = mpsc::channel();
        let caller = std::thread::Builder::new().spawn(move || {
            signal.recv_timeout(GRACE).ok();
            abort()
        });
        Self { hurry, caller: Some(caller.unwrap_or_else(|_| abort())) }
    }
}

impl Drop for PendingAbort {
    fn drop(&mut self) {
        self.hurry.send(()).ok();
        self.caller.take().map(JoinHandle::join);
    }
}

fn abort() -> ! {
    SimpleCommunicator::world().abort(1)
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("World")
    }
}

fn gather_on(ranks: &SimpleCommunicator, own: &[u8]) -> Vec<Vec<u8>> {
    let mut lens = vec![0u64; ranks.size() as usize];
    ranks.all_gather_into(&(own.len() as u64), &mut lens[..]);
    let mut all = vec![Vec::new(); lens.len()];
    for start in (0..lens.iter().copied().max().unwrap_or(0) as usize).step_by(PIECE) {
        let counts: Vec<_> = lens
            .iter()
            .map(|&len| (len as usize).saturating_sub(start).min(PIECE) as i32)
            .collect();
        let starts: Vec<_> =
            (0..counts.len()).map(|rank| counts[..rank].iter().sum::<i32>()).collect();
        let mut joined = vec![0; counts.iter().sum::<i32>() as usize];
        let piece = &own[start.min(own.len())..(start + PIECE).min(own.len())];
        ranks.all_gather_varcount_into(
            piece,
            &mut PartitionMut::new(&mut joined[..], &counts[..], &starts[..]),
        );
        for (bytes, (&start, &count)) in all.iter_mut().zip(starts.iter().zip(&counts)) {
            bytes.extend_from_slice(&joined[start as usize..][..count as usize]);
        }
    }
    all
}

/// A description of the cores that this process may run on, or nothing where the system gives none.
fn allowed_cores() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default().to_owned()
}
