//! A network's weights on a GPU, placed where cuDNN says.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use super::descriptors::{RnnDescriptor, empty_tensor, narrow};
use super::gpu::call;
use super::{Array, Gpu, Shape};
use crate::cell::{BIAS_HH, BIAS_IH, WEIGHT_HH, WEIGHT_IH};
use crate::{Error, Result};

/// One parameter. PyTorch's order of gates and of rows is cuDNN's.
pub struct HostParameter<'a> {
    /// The layer times the count of directions, plus the direction.
    pub direction: usize,
    /// Its number in the cell's declaration.
    pub parameter: usize,
    pub values: &'a [f32],
}

impl HostParameter<'_> {
    /// cuDNN numbers the input's gates first, then the state's, and then the projection.
    fn gates(&self, shape: &Shape) -> Range<usize> {
        let gates = shape.cell.declaration().gates;
        match self.parameter {
            WEIGHT_IH | BIAS_IH => 0..gates,
            WEIGHT_HH | BIAS_HH => gates..2 * gates,
            _ => 2 * gates..2 * gates + 1,
        }
    }
}

#[derive(Debug)]
pub struct Network {
    pub(super) gpu: Arc<Gpu>,
    pub shape: Shape,
    pub(super) weights: Array,
    /// For each part, where each of its gates lies among the weights.
    pub places: Vec<Vec<Range<usize>>>,
}

impl Network {
    pub fn upload(gpu: &Arc<Gpu>, shape: Shape, parts: &[HostParameter]) -> Result<Self> {
        // From 2^31 weights cuDNN's own count overflows without a word.
        narrow(parts.iter().map(|part| part.values.len()).sum())?;
        let mut session = gpu.session()?;
        let mut bytes = 0;
        let size = shape.element().bytes();
        let descriptor = RnnDescriptor::new(gpu, &mut session, &shape, None)?;
        // SAFETY: the handle and the descriptor are alive.
        #[expect(unsafe_code)]
        unsafe {
            call!(cudnnGetRNNWeightSpaceSize(session.handle, descriptor.rnn.raw, &mut bytes))
        }?;
        let space = Array::unfilled(gpu, bytes / size, shape.element())?;
        let (matrix, bias) = (empty_tensor()?, empty_tensor()?);
        let place = |part: &HostParameter, gate: usize| {
            let base = space.bytes.pointer();
            let (mut matrix_address, mut bias_address) = (null_mut(), null_mut());
            // SAFETY: the call only does arithmetic on the address, and fills the descriptors and pointers.
            #[expect(unsafe_code)]
            unsafe {
                call!(cudnnGetRNNWeightParams(
                    session.handle,
                    descriptor.rnn.raw,
                    narrow(part.direction)?,
                    bytes,
                    base,
                    narrow(gate)?,
                    matrix.raw,
                    &mut matrix_address,
                    bias.raw,
                    &mut bias_address
                ))
            }?;
            let is_bias = matches!(part.parameter, BIAS_IH | BIAS_HH);
            let address = if is_bias { bias_address } else { matrix_address };
            let start = address.addr().checked_sub(base.addr()).map(|offset| offset / size);
            let range = start
                .map(|start| start..start + part.values.len() / part.gates(&shape).len())
                .filter(|range| range.end <= space.len);
            range.ok_or_else(|| {
                Error::device(format!("cuDNN has no place for gate {gate} of {shape:?}"))
            })
        };
        let places = parts
            .iter()
            .map(|part| part.gates(&shape).map(|gate| place(part, gate)).collect())
            .collect::<Result<Vec<Vec<_>>>>()?;
        drop((descriptor, session, space));
        let mut staged = vec![0.0; bytes / size];
        for (part, ranges) in parts.iter().zip(&places) {
            for (range, gate) in ranges.iter().zip(part.values.chunks(ranges[0].len())) {
                staged[range.clone()].copy_from_slice(gate);
            }
        }
        Ok(Self {
            gpu: gpu.clone(),
            shape,
            weights: Array::upload(gpu, &staged, shape.element())?,
            places,
        })
    }
}
