//! A network's weights on a GPU, placed where cuDNN says.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use super::descriptors::{RnnDescriptor, empty_tensor, narrow};
use super::gpu::call;
use super::memory::element_size;
use super::{Array, Gpu};
use crate::kernels::Buffer;
use crate::kernels::recurrence::Cell;
use crate::{Error, Precision, Result};

/// The sizes of a stack of layers of one width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub cell: Cell,
    pub inputs: usize,
    pub units: usize,
    pub width: usize,
    pub layers: usize,
    pub directions: usize,
    pub bias: bool,
    pub precision: Precision,
}

impl Shape {
    pub fn bf16(&self) -> bool {
        self.precision == Precision::Bf16
    }
}

/// One parameter. PyTorch's order of gates and of rows is cuDNN's.
pub struct Part<'a> {
    /// The layer times the count of directions, plus the direction.
    pub direction: usize,
    /// cuDNN's numbers of its gates: the input's first, then the state's, and then the projection.
    pub gates: Range<usize>,
    pub is_bias: bool,
    pub values: &'a [f32],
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
    pub fn upload(gpu: &Arc<Gpu>, shape: Shape, parts: &[Part]) -> Result<Self> {
        // From 2^31 weights cuDNN's own count overflows without a word.
        narrow(parts.iter().map(|part| part.values.len()).sum())?;
        let mut session = gpu.session()?;
        let mut bytes = 0;
        let size = element_size(shape.bf16());
        let descriptor = RnnDescriptor::new(gpu, &mut session, &shape, (0.0, 0))?;
        // SAFETY: the handle and the descriptor are alive.
        unsafe {
            call!(cudnnGetRNNWeightSpaceSize(session.handle, descriptor.rnn.raw, &mut bytes))
        }?;
        let space = Array::stale(gpu, bytes / size, shape.bf16())?;
        let [matrix, bias] = [empty_tensor()?, empty_tensor()?];
        let place = |part: &Part, gate: usize| {
            let (base, mut found) = (space.bytes.pointer(), [null_mut(); 2]);
            let [to_matrix, to_bias] = &mut found;
            // SAFETY: the call only does arithmetic on the address, and fills the descriptors and pointers.
            unsafe {
                call!(cudnnGetRNNWeightParams(
                    session.handle,
                    descriptor.rnn.raw,
                    narrow(part.direction)?,
                    bytes,
                    base,
                    narrow(gate)?,
                    matrix.raw,
                    to_matrix,
                    bias.raw,
                    to_bias
                ))
            }?;
            let start = found[usize::from(part.is_bias)]
                .addr()
                .checked_sub(base.addr())
                .map(|offset| offset / size);
            let range = start
                .map(|start| start..start + part.values.len() / part.gates.len())
                .filter(|range| range.end <= space.len);
            range.ok_or_else(|| {
                Error::device(format!("cuDNN has no place for gate {gate} of {shape:?}"))
            })
        };
        let places = parts
            .iter()
            .map(|part| part.gates.clone().map(|gate| place(part, gate)).collect())
            .collect::<Result<Vec<Vec<_>>>>()?;
        // Filling a buffer calls into rayon, which must not happen under a lock.
        drop((descriptor, session, space));
        let mut staged = Buffer::filled(bytes / size, 0.0);
        for (part, ranges) in parts.iter().zip(&places) {
            ranges
                .iter()
                .zip(part.values.chunks(ranges[0].len()))
                .for_each(|(range, gate)| staged[range.clone()].copy_from_slice(gate));
        }
        Ok(Self {
            gpu: gpu.clone(),
            shape,
            weights: Array::upload(gpu, &staged, shape.bf16())?,
            places,
        })
    }
}
