//! An optimiser's step on one parameter.

use super::gradient::Gradient;
use crate::cpu::kernels::update as cpu;
use crate::cpu::threads::Threads;
use crate::primitives::Update;
use crate::{Result, Tensor};

/// Changes `weights`, and the `buffers` that the rule keeps beside them, in one pass.
pub fn update(
    update: Update,
    weights: &mut Tensor,
    buffers: &mut [Tensor],
    gradient: &Gradient,
) -> Result<()> {
    let gradient = match gradient {
        Gradient::Dense(values) => cpu::Gradient::Dense(values.values()?),
        Gradient::Rows(sparse) => cpu::Gradient::Rows(sparse.rows(), sparse.values().matrix(1)?),
    };
    let mut buffers = buffers.iter_mut().map(Tensor::values_mut).collect::<Result<Vec<_>>>()?;
    cpu::update(Threads::all(), update, weights.values_mut()?, &mut buffers, gradient);
    Ok(())
}
