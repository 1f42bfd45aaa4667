//! What cuDNN says of a shape of network. It is asked once, and not at every step.

use std::ops::Range;
use std::sync::Mutex;

use super::Shape;
use super::descriptors::{NetworkDescriptor, empty_tensor, narrow};
use crate::cell::{BIAS_HH, BIAS_IH, WEIGHT_HH, WEIGHT_IH};
use crate::cuda::api::Handle;
use crate::cuda::{Array, Gpu, lock};
use crate::{Error, Result};

/// One parameter's values, in f32. PyTorch's order of gates and of rows is cuDNN's.
pub struct Parameter {
    /// The layer times the count of directions, plus the direction.
    pub direction: usize,
    /// Its number in the cell's declaration.
    pub number: usize,
    pub values: Array,
}

impl Parameter {
    /// cuDNN numbers the input's gates first, then the state's, and then the projection.
    fn gates(&self, shape: &Shape) -> Range<usize> {
        let gates = shape.cell.declaration().gates;
        match self.number {
            WEIGHT_IH | BIAS_IH => 0..gates,
            WEIGHT_HH | BIAS_HH => gates..2 * gates,
            _ => 2 * gates..2 * gates + 1,
        }
    }
}

pub struct Plan {
    pub gpu: &'static Gpu,
    pub shape: Shape,
    descriptor: NetworkDescriptor,
    /// The elements in cuDNN's buffer of weights.
    pub weights: usize,
    /// For each parameter, the stretches of that buffer that hold its elements, in order.
    pub places: Vec<Vec<Range<usize>>>,
}

impl Plan {
    /// `parameters` are all those of such a network, by direction and then by number.
    pub fn of(gpu: &'static Gpu, shape: Shape, parameters: &[Parameter]) -> Result<&'static Self> {
        static KNOWN: Mutex<Vec<&Plan>> = Mutex::new(Vec::new());
        let mut known = lock(&KNOWN);
        if let Some(plan) = known.iter().find(|plan| plan.gpu == gpu && plan.shape == shape) {
            return Ok(plan);
        }
        let plan = Box::leak(Box::new(Self::ask(gpu, shape, parameters)?));
        known.push(plan);
        Ok(plan)
    }

    pub fn descriptor(&self) -> Handle {
        self.descriptor.network.raw
    }

    fn ask(gpu: &'static Gpu, shape: Shape, parameters: &[Parameter]) -> Result<Self> {
        // From 2^31 weights cuDNN's own count overflows without a word.
        narrow(parameters.iter().map(|parameter| parameter.values.len()).sum())?;
        let (descriptor, mut bytes) = (NetworkDescriptor::new(gpu, &shape)?, 0);
        // SAFETY: the handle and the descriptor are alive.
        #[expect(unsafe_code)]
        unsafe {
            gpu.cudnn.cudnnGetRNNWeightSpaceSize(
                gpu.queue()?.cudnn,
                descriptor.network.raw,
                &mut bytes,
            )
        }?;
        let weights = bytes / shape.element().bytes();
        let mut plan = Self { gpu, shape, descriptor, weights, places: Vec::new() };
        let buffer = Array::unfilled(gpu, weights, shape.element())?;
        for parameter in parameters {
            let mut places: Vec<Range<usize>> = Vec::new();
            for gate in parameter.gates(&shape) {
                let place = plan.place(&buffer, parameter, gate)?;
                match places.last_mut() {
                    Some(last) if last.end == place.start => last.end = place.end,
                    _ => places.push(place),
                }
            }
            plan.places.push(places);
        }
        Ok(plan)
    }

    /// Where one gate of a parameter lies in `buffer`.
    fn place(&self, buffer: &Array, parameter: &Parameter, gate: usize) -> Result<Range<usize>> {
        let Self { gpu, shape, .. } = self;
        let (matrix, bias) = (empty_tensor(gpu)?, empty_tensor(gpu)?);
        let (mut matrix_address, mut bias_address) = (0, 0);
        // SAFETY: the call only does arithmetic on the address, and fills the descriptors and addresses.
        #[expect(unsafe_code)]
        unsafe {
            gpu.cudnn.cudnnGetRNNWeightParams(
                gpu.queue()?.cudnn,
                self.descriptor(),
                narrow(parameter.direction)?,
                buffer.bytes(),
                buffer.address(),
                narrow(gate)?,
                matrix.raw,
                &mut matrix_address,
                bias.raw,
                &mut bias_address,
            )
        }?;
        let is_bias = matches!(parameter.number, BIAS_IH | BIAS_HH);
        let address = if is_bias { bias_address } else { matrix_address };
        let start = address.checked_sub(buffer.address());
        let start = start.map(|bytes| bytes as usize / shape.element().bytes());
        let len = parameter.values.len() / parameter.gates(shape).len();
        start.map(|start| start..start + len).filter(|place| place.end <= buffer.len()).ok_or_else(
            || Error::device(format!("cuDNN has no place for gate {gate} of {shape:?}")),
        )
    }
}
