//! Summing the ranks' gradients: by NCCL if each has it and a GPU of its own, and otherwise by MPI.

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::world::World;
use crate::device::Location;
use crate::error::ensure;
use crate::ops::{self, GpuGroup, Gradient, Offer};
use crate::param::distinct_params;
use crate::shape::with_axis;
use crate::{Gradients, Module, Param, Result, RowGradient};

impl Cluster {
    /// Averages the gradients over the tokens of all ranks, and returns the count of those tokens. Each
    /// rank passes the gradients of a loss that it *summed* over its own `tokens`. A gradient that is
    /// sparse on all ranks stays sparse.
    ///
    /// They are summed by NCCL if every rank has it and a GPU of its own, and otherwise on the hosts.
    ///
    /// # Errors
    /// If the ranks' models differ.
    pub fn average_gradients(
        &self,
        model: &(impl Module + ?Sized),
        gradients: &mut Gradients,
        tokens: usize,
    ) -> Result<usize> {
        let total = match &self.world {
            Some(world) => self.sum_gradients(world, &params_of(model), gradients, tokens)?,
            None => tokens,
        };
        gradients.scale((total.max(1) as f32).recip());
        Ok(total)
    }

    /// A sentence on how the ranks' GPUs sum their gradients, if there are several ranks and any GPU.
    pub(crate) fn describe_exchange(&self, model: &impl Module) -> Result<Option<String>> {
        if self.size() == 1 {
            return Ok(None);
        }
        let offers = self.gather(&Offer::of(location_of(&params_of(model))))?;
        Ok(match Offer::obstacle(&offers) {
            _ if offers.iter().all(|&offer| offer == Offer::NoGpu) => None,
            Some(obstacle) => {
                Some(format!("Summing gradients through the host, since {obstacle}."))
            }
            None => Some("Summing gradients by NCCL.".into()),
        })
    }

    /// Returns the count of all ranks' tokens.
    fn sum_gradients(
        &self,
        world: &World,
        params: &[&Param],
        gradients: &mut Gradients,
        tokens: usize,
    ) -> Result<usize> {
        let form = |param: &&Param| Ok(GradientForm::of(gradients.stored(param)?));
        let own = RankReport {
            tokens,
            sizes: params.iter().map(|param| param.value().len()).collect(),
            forms: params.iter().map(form).collect::<Result<_>>()?,
            offer: Offer::of(location_of(params)),
        };
        let all = self.gather(&own)?;
        let alike = all.iter().all(|other| other.sizes == own.sizes);
        let expected = "the same model on every rank";
        ensure(alike, "average_gradients", expected, "parameters of other sizes")?;

        let mut sums = Vec::new();
        for (index, param) in params.iter().enumerate() {
            match all.iter().map(|rank| rank.forms[index]).max() {
                Some(GradientForm::Dense) => sums.push((param.id(), take_dense(param, gradients)?)),
                Some(GradientForm::Rows) => {
                    sums.push((param.id(), take_rows(world, param, gradients)?))
                }
                Some(GradientForm::Absent) | None => {}
            }
        }
        let tensors = sums.iter_mut().map(|(_, gradient)| gradient.stored_mut());
        if Offer::obstacle(&Vec::from_iter(all.iter().map(|rank| rank.offer))).is_none() {
            self.gpu_group(world, location_of(params))?.sum(tensors)?;
        } else {
            for tensor in tensors {
                world.sum(tensor.values_mut()?);
            }
        }
        for (id, sum) in sums {
            gradients.add_by_id(id, sum)?;
        }
        Ok(all.iter().map(|rank| rank.tokens).sum())
    }

    /// All ranks form it together, the first time that they need it.
    fn gpu_group<'w>(&self, world: &'w World, location: Location) -> Result<&'w GpuGroup> {
        if let Some(group) = world.gpu_group().get() {
            return Ok(group);
        }
        let id = self.broadcast(if self.rank() == 0 { GpuGroup::new_id()? } else { Vec::new() });
        let group = GpuGroup::join(location, id, self.rank(), self.size())?;
        Ok(world.gpu_group().get_or_init(|| group))
    }
}

fn params_of(model: &(impl Module + ?Sized)) -> Vec<&Param> {
    distinct_params(model).into_iter().map(|(_, param)| param).collect()
}

fn location_of(params: &[&Param]) -> Location {
    params.iter().find_map(|param| param.device().location())
}

/// What a rank tells the others before their gradients are summed.
#[derive(Serialize, Deserialize)]
struct RankReport {
    tokens: usize,
    /// The count of elements in each parameter.
    sizes: Vec<usize>,
    forms: Vec<GradientForm>,
    offer: Offer,
}

/// How a rank holds a parameter's gradient. The sum takes the last of these that any rank has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum GradientForm {
    Absent,
    Rows,
    Dense,
}

impl GradientForm {
    fn of(gradient: Option<Gradient>) -> Self {
        match gradient {
            None => Self::Absent,
            Some(Gradient::Rows(_)) => Self::Rows,
            Some(Gradient::Dense(_)) => Self::Dense,
        }
    }
}

/// This rank's term of a dense sum.
fn take_dense(param: &Param, gradients: &mut Gradients) -> Result<Gradient> {
    Ok(Gradient::Dense(match gradients.take_dense(param.id(), param.shape())? {
        Some(own) => own,
        None => ops::filled(param.device().location(), param.shape(), 0.0)?,
    }))
}

/// This rank's term of a sum over the rows that any rank used.
fn take_rows(world: &World, param: &Param, gradients: &mut Gradients) -> Result<Gradient> {
    let own = gradients.take_rows(param.id())?;
    let numbers = own.iter().flat_map(|own| own.rows()).flat_map(|&row| (row as u32).to_le_bytes());
    let all = world.gather(&numbers.collect::<Vec<_>>()).concat();
    let mut rows: Vec<_> =
        all.as_chunks().0.iter().map(|&row| u32::from_le_bytes(row) as usize).collect();
    rows.sort_unstable();
    rows.dedup();
    let values = match own {
        Some(own) => own.values_for(&rows)?,
        None => {
            ops::filled(param.device().location(), &with_axis(param.shape(), 0, rows.len()), 0.0)?
        }
    };
    Ok(Gradient::Rows(RowGradient::new(rows.into(), values)))
}
