//! A layer's parameters as the CPU's kernels take them.

use crate::Result;
use crate::cell::WEIGHT_IH;
use crate::cpu::matmul::{self, Format};
use crate::layer_shape::{LayerShape, PerParameter};
use crate::ops::Weight;

/// A network with no more inputs than this multiplies them in f32 in place of int8. So few are likely
/// to be raw features, such as a spectrum's bands, whose heavy tails a byte cannot hold.
const MOST_RAW_FEATURES: usize = 80;

pub(super) fn cpu_parameters<'a>(
    shape: LayerShape,
    weights: &PerParameter<&'a Weight>,
) -> Result<PerParameter<matmul::Weight<'a>>> {
    let mut parameters = weights.try_map(|weight| weight.on_cpu())?;
    let input = &mut parameters[WEIGHT_IH];
    if input.format == Format::Int8 && shape.is_first && shape.inputs <= MOST_RAW_FEATURES {
        input.format = Format::F32;
    }
    Ok(parameters)
}
