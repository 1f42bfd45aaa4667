//! A layer's parameters as the CPU's kernels take them.

use crate::Result;
use crate::cell::WEIGHT_IH;
use crate::cpu::matmul::{self, Format};
use crate::layer_shape::{LayerShape, PerParameter};
use crate::ops::Weight;

pub(super) fn cpu_parameters<'a>(
    shape: LayerShape,
    weights: &PerParameter<&'a Weight>,
) -> Result<PerParameter<matmul::Weight<'a>>> {
    let mut parameters = weights.try_map(|weight| weight.on_cpu())?;
    let input = &mut parameters[WEIGHT_IH];
    if input.format == Format::Int8 && shape.has_raw_inputs {
        input.format = Format::F32;
    }
    Ok(parameters)
}
