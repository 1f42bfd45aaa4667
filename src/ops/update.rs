//! An optimiser's step on one parameter.

use super::gradient::Gradient;
use crate::cpu::kernels::update as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::update as cuda;
use crate::cuda::{Array, Gpu};
use crate::primitives::Update;
use crate::{Result, Tensor};

/// Brings everything to where the weights are, and takes all the memory that an [`update`] with the
/// returned gradient will need. So a GPU cannot run out of memory with a model half updated.
pub fn prepare_update(
    weights: &mut Tensor,
    buffers: &mut [Tensor],
    gradient: &Gradient,
) -> Result<Gradient> {
    let location = weights.location();
    for buffer in &mut *buffers {
        *buffer = buffer.moved_to(location)?;
    }
    let gradient = gradient.map(|values| values.moved_to(location))?;
    if let Some(gpu) = location {
        OnGpu::new(gpu, weights, buffers, &gradient)?;
    }
    Ok(gradient)
}

/// Changes `weights`, and the `buffers` that the rule keeps beside them, in one pass.
pub fn update(
    update: Update,
    weights: &mut Tensor,
    buffers: &mut [Tensor],
    gradient: &Gradient,
) -> Result<()> {
    if let Some(gpu) = weights.location() {
        let OnGpu { weights, buffers, gradient } = OnGpu::new(gpu, weights, buffers, gradient)?;
        return cuda::update(update, &weights, &buffers, &gradient);
    }
    let gradient = match gradient {
        Gradient::Dense(values) => cpu::Gradient::Dense(values.values()?),
        Gradient::Rows(sparse) => cpu::Gradient::Rows(sparse.rows(), sparse.values().matrix(1)?),
    };
    let mut buffers = buffers.iter_mut().map(Tensor::values_mut).collect::<Result<Vec<_>>>()?;
    cpu::update(Threads::all(), update, weights.values_mut()?, &mut buffers, gradient);
    Ok(())
}

/// An update's operands as a GPU takes them.
struct OnGpu {
    weights: Array,
    buffers: Vec<Array>,
    gradient: cuda::Gradient,
}

impl OnGpu {
    fn new(
        gpu: &'static Gpu,
        weights: &mut Tensor,
        buffers: &mut [Tensor],
        gradient: &Gradient,
    ) -> Result<Self> {
        let buffers = buffers.iter_mut().map(|buffer| buffer.array_mut_on(gpu));
        let gradient = match gradient {
            Gradient::Dense(values) => cuda::Gradient::Dense(values.array_on(gpu)?),
            Gradient::Rows(sparse) => {
                cuda::Gradient::of_rows(&sparse.rows, sparse.values().matrix_on(gpu, 1)?)?
            }
        };
        let (weights, buffers) = (weights.array_mut_on(gpu)?, buffers.collect::<Result<_>>()?);
        Ok(Self { weights, buffers, gradient })
    }
}
