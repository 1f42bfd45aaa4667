//! Data-parallel training across processes.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::place::Place;
use super::world::World;
use crate::error::ensure;
use crate::ops::Gradient;
use crate::param::distinct_params;
use crate::shape::with_axis;
use crate::{Error, Gradients, Module, Param, Result, RowGradient, Tensor, Weights};

/// Where Open MPI, MPICH and its kin, and Slurm's `srun` put the count of ranks.
const LAUNCHERS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The processes that train one model together, over MPI. With one process every call does nothing.
///
/// Every rank must make the same calls in the same order. A rank that fails should return its
/// error from `main`: an exit without [`Self::finish`] makes the launcher end the others.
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
    world: Option<World>,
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
        let expected = format_args!("{count} connected ranks (under Slurm, try srun --mpi=pmix)");
        ensure(place.size == count, "MPI", expected, place.size)?;
        Ok(Self { world: Some(world), place })
    }

    /// Leaves in good order, once all ranks are done.
    pub fn finish(self) {
        if let Some(world) = self.world {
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

    /// This process's number among those on its machine, by which to choose a GPU.
    pub fn local_rank(&self) -> usize {
        self.place.local_rank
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

    /// Turns each rank's gradients of a loss *summed* over its `tokens` into those of the mean over
    /// all ranks' tokens, whose count it returns. Gradients that are by row on all ranks stay so.
    ///
    /// # Errors
    /// If the ranks' models differ.
    pub fn average_gradients(
        &self,
        model: &(impl Module + ?Sized),
        gradients: &mut Gradients,
        tokens: usize,
    ) -> Result<usize> {
        let mut total = tokens;
        if let Some(world) = &self.world {
            let params = distinct_params(model);
            let params: Vec<_> = params.into_iter().map(|(_, param)| param).collect();
            let own = RankReport {
                tokens,
                sizes: params.iter().map(|param| param.value().len()).collect(),
                forms: params
                    .iter()
                    .map(|param| GradientForm::of(gradients.stored(param)))
                    .collect(),
            };
            let all = self.gather(&own)?;
            let alike = all.iter().all(|other| other.sizes == own.sizes);
            ensure(
                alike,
                "average_gradients",
                "the same model on every rank",
                "parameters of other sizes",
            )?;
            total = all.iter().map(|rank| rank.tokens).sum();
            for (index, param) in params.iter().enumerate() {
                match all.iter().map(|rank| rank.forms[index]).max() {
                    Some(GradientForm::Dense) => {
                        let mut sum = match gradients.take_dense(param.id(), param.shape())? {
                            Some(own) => own,
                            None => Tensor::zeros(param.shape())?,
                        };
                        world.sum(sum.values_mut()?);
                        gradients.add_by_id(param.id(), Gradient::Dense(sum))?;
                    }
                    Some(GradientForm::Rows) => sum_rows(world, param, gradients)?,
                    Some(GradientForm::Absent) | None => {}
                }
            }
        }
        gradients.scale((total.max(1) as f32).recip());
        Ok(total)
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

/// What a rank tells the others before their gradients are summed.
#[derive(Serialize, Deserialize)]
struct RankReport {
    tokens: usize,
    /// The count of elements in each parameter.
    sizes: Vec<usize>,
    forms: Vec<GradientForm>,
}

/// How a rank holds a parameter's gradient. The sum takes the last of these that any rank has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum GradientForm {
    Absent,
    Rows,
    Dense,
}

impl GradientForm {
    fn of(gradient: Option<&Gradient>) -> Self {
        match gradient {
            None => Self::Absent,
            Some(Gradient::Rows(_)) => Self::Rows,
            Some(Gradient::Dense(_)) => Self::Dense,
        }
    }
}

/// Sums a gradient over the rows that any rank used.
fn sum_rows(world: &World, param: &Param, gradients: &mut Gradients) -> Result<()> {
    let own = gradients.take_rows(param.id())?;
    let numbers = own.iter().flat_map(|own| own.rows()).flat_map(|&row| (row as u32).to_le_bytes());
    let all = world.gather(&numbers.collect::<Vec<_>>()).concat();
    let mut rows: Vec<_> =
        all.as_chunks().0.iter().map(|&row| u32::from_le_bytes(row) as usize).collect();
    rows.sort_unstable();
    rows.dedup();
    let mut sum = match own {
        Some(own) => own.values_for(&rows)?,
        None => Tensor::zeros(&with_axis(param.shape(), 0, rows.len()))?,
    };
    world.sum(sum.values_mut()?);
    gradients.add_by_id(param.id(), Gradient::Rows(RowGradient::new(rows.into(), sum)))
}
