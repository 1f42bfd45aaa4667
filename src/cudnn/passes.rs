//! cuDNN's forward pass, and its backward passes for data and for weights.

use super::descriptors::{self, Descriptor, narrow};
use super::network::Network;
use super::plan::Plan;
use crate::Result;
use crate::cuda::api::{
    Address, CUDNN_FWD_MODE_INFERENCE, CUDNN_FWD_MODE_TRAINING, CUDNN_WGRAD_MODE_ADD,
};
use crate::cuda::kernels::copy::zeros;
use crate::cuda::{Array, Element};
use crate::layer_shape::StateParts;

/// A hidden and a cell state, `[L·D, B, width]` in order of falling length. `None` stands for zeros.
pub type States = StateParts<Option<Array>>;

/// What a forward pass is given. Every array has the elements of the network's shape.
pub struct Pass {
    pub network: Network,
    /// Falling, and none zero.
    pub lengths: Vec<usize>,
    pub x: Array,
    pub initial: States,
}

pub struct PassOutputs {
    pub y: Array,
    /// The final states.
    pub last: States,
    /// Only a training pass has one.
    pub trace: Option<Trace>,
}

pub struct PassGradients {
    pub d_x: Array,
    pub d_initial: States,
    pub d_weights: Array,
}

/// What a training pass leaves for the backward pass.
pub struct Trace {
    pass: Pass,
    described: Described,
    y: Array,
    reserve: Array,
}

/// The descriptors of one batch, and the bytes that cuDNN wants for it.
struct Described {
    x: Descriptor,
    y: Descriptor,
    h: Descriptor,
    c: Descriptor,
    work_bytes: usize,
    reserve_bytes: usize,
}

fn addresses(states: &States) -> StateParts<Address> {
    states.as_ref().map(|state| state.as_ref().map_or(0, Array::address))
}

impl Pass {
    fn describe(&self, mode: i32) -> Result<Described> {
        let (plan, batch) = (self.network.plan, self.lengths.len());
        let Plan { gpu, shape, .. } = plan;
        let lengths =
            self.lengths.iter().map(|&length| narrow(length)).collect::<Result<Vec<_>>>()?;
        let mut described = Described {
            x: descriptors::sequences(gpu, shape, &lengths, shape.inputs)?,
            y: descriptors::sequences(gpu, shape, &lengths, shape.directions * shape.outputs)?,
            h: descriptors::state(gpu, shape, batch, shape.outputs)?,
            c: descriptors::state(gpu, shape, batch, shape.units)?,
            work_bytes: 0,
            reserve_bytes: 0,
        };
        // SAFETY: the handle and the descriptors are alive.
        #[expect(unsafe_code)]
        unsafe {
            gpu.cudnn.cudnnGetRNNTempSpaceSizes(
                gpu.queue()?.cudnn,
                plan.descriptor(),
                mode,
                described.x.raw,
                &mut described.work_bytes,
                &mut described.reserve_bytes,
            )
        }?;
        Ok(described)
    }

    fn array(&self, len: usize) -> Result<Array> {
        Array::unfilled(self.x.gpu(), len, self.x.element())
    }

    fn space(&self, bytes: usize) -> Result<Array> {
        Array::unfilled(self.x.gpu(), bytes, Element::Byte)
    }

    fn state_lens(&self) -> StateParts<usize> {
        let shape = &self.network.plan.shape;
        StateParts { hidden: shape.outputs, cell: shape.units }
            .map(|width| shape.layers * shape.directions * self.lengths.len() * width)
    }

    fn new_states(&self) -> Result<States> {
        let lens = self.state_lens();
        let has_cell_state = self.network.plan.shape.cell.declaration().has_cell_state;
        let cell = has_cell_state.then(|| self.array(lens.cell)).transpose()?;
        Ok(States { hidden: Some(self.array(lens.hidden)?), cell })
    }

    /// cuDNN cannot see the sizes of its buffers, so the safety of its calls rests on this.
    fn assert_fits(&self, rows: &Array, width: usize, states: &States) {
        let Plan { gpu, shape, .. } = self.network.plan;
        let fits = |array: &Array, len| {
            (array.gpu(), array.len(), array.element()) == (*gpu, len, shape.element())
                && array.is_aligned()
        };
        assert!(fits(rows, self.lengths.iter().sum::<usize>() * width));
        let lens = self.state_lens();
        assert!(states.hidden.as_ref().is_none_or(|hidden| fits(hidden, lens.hidden)));
        assert!(states.cell.as_ref().is_none_or(|cell| fits(cell, lens.cell)));
    }

    pub fn forward(self, training: bool) -> Result<PassOutputs> {
        let Network { plan, weights } = &self.network;
        let Plan { gpu, shape, .. } = plan;
        self.assert_fits(&self.x, shape.inputs, &self.initial);
        let mode = if training { CUDNN_FWD_MODE_TRAINING } else { CUDNN_FWD_MODE_INFERENCE };
        let (described, last) = (self.describe(mode)?, self.new_states()?);
        let y = self.array(self.x.len() / shape.inputs * shape.directions * shape.outputs)?;
        let (work, reserve) =
            (self.space(described.work_bytes)?, self.space(described.reserve_bytes)?);
        let StateParts { hidden: hx, cell: cx } = addresses(&self.initial);
        let StateParts { hidden: hy, cell: cy } = addresses(&last);
        // SAFETY: every buffer has the size that its descriptor or cuDNN gave, and only new ones are written.
        #[expect(unsafe_code)]
        unsafe {
            gpu.cudnn.cudnnRNNForward(
                gpu.queue()?.cudnn,
                plan.descriptor(),
                mode,
                0,
                described.x.raw,
                self.x.address(),
                described.y.raw,
                y.address(),
                described.h.raw,
                hx,
                hy,
                described.c.raw,
                cx,
                cy,
                weights.bytes(),
                weights.address(),
                work.bytes(),
                work.address(),
                reserve.bytes(),
                reserve.address(),
            )
        }?;
        let trace = training.then(|| Trace { pass: self, described, y: y.clone(), reserve });
        Ok(PassOutputs { y, last, trace })
    }
}

impl Trace {
    pub fn network(&self) -> &Network {
        &self.pass.network
    }

    /// It uses up the reserve space.
    pub fn backward(self, dy: Option<Array>, d_last: &States) -> Result<PassGradients> {
        let Self { pass, described, y, reserve } = &self;
        let Network { plan, weights } = &pass.network;
        let Plan { gpu, shape, .. } = plan;
        let dy = match dy {
            Some(dy) => dy,
            None => zeros(gpu, y.len(), y.element())?,
        };
        pass.assert_fits(&dy, shape.directions * shape.outputs, d_last);
        let (dx, d_initial) = (pass.array(pass.x.len())?, pass.new_states()?);
        let d_weights = zeros(gpu, weights.len(), weights.element())?;
        let work = pass.space(described.work_bytes)?;
        let StateParts { hidden: hx, cell: cx } = addresses(&pass.initial);
        let StateParts { hidden: dhy, cell: dcy } = addresses(d_last);
        let StateParts { hidden: dhx, cell: dcx } = addresses(&d_initial);
        let queue = gpu.queue()?;
        // SAFETY: as in the forward pass, whose buffers are unchanged. The data's pass has to come first.
        #[expect(unsafe_code)]
        unsafe {
            gpu.cudnn.cudnnRNNBackwardData_v8(
                queue.cudnn,
                plan.descriptor(),
                0,
                described.y.raw,
                y.address(),
                dy.address(),
                described.x.raw,
                dx.address(),
                described.h.raw,
                hx,
                dhy,
                dhx,
                described.c.raw,
                cx,
                dcy,
                dcx,
                weights.bytes(),
                weights.address(),
                work.bytes(),
                work.address(),
                reserve.bytes(),
                reserve.address(),
            )?;
            gpu.cudnn.cudnnRNNBackwardWeights_v8(
                queue.cudnn,
                plan.descriptor(),
                CUDNN_WGRAD_MODE_ADD,
                0,
                described.x.raw,
                pass.x.address(),
                described.h.raw,
                hx,
                described.y.raw,
                y.address(),
                d_weights.bytes(),
                d_weights.address(),
                work.bytes(),
                work.address(),
                reserve.bytes(),
                reserve.address(),
            )?;
        }
        Ok(PassGradients { d_x: dx, d_initial, d_weights })
    }
}
