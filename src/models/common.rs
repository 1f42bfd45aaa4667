//! Limits and initialisation that both models use.

pub use crate::nn::search::MAX_LENGTH;
use crate::{Module, Param, Result, Rng};

/// The most sentences or streams in a batch.
pub const MAX_BATCH: usize = 1 << 16;

/// Draws every parameter of `module` again, evenly from `-bound` to `bound`. A norm's gains stay as they are.
pub fn redraw(module: &mut impl Module, bound: f32, rng: &mut Rng) -> Result<()> {
    for (_, param) in module.params_mut().into_iter().filter(|(name, _)| !name.contains("gain_")) {
        param.set_value(Param::uniform(param.shape(), bound, rng)?.value().clone())?;
    }
    Ok(())
}
