//! cuDNN's forward pass, and its backward passes for data and for weights.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::cudnn::sys::{self, cudnnForwardMode_t};

use super::descriptors::{self, Owned, RnnDescriptor, narrow};
use super::gpu::{Session, call};
use super::memory::Bytes;
use super::{Array, Network};
use crate::Result;
use crate::layer_shape::{LayerDropout, StateParts};

/// A hidden and a cell state, `[L·D, B, width]` in order of falling length. `None` stands for zeros.
pub type States = StateParts<Option<Arc<Array>>>;

/// What a forward pass is given.
pub struct Pass {
    pub network: Arc<Network>,
    /// Falling, and none zero.
    pub lengths: Vec<usize>,
    pub x: Arc<Array>,
    pub initial: States,
    pub dropout: Option<LayerDropout>,
}

pub struct PassOutputs {
    pub y: Arc<Array>,
    /// The final states.
    pub last: States,
    /// Only a training pass has one.
    pub trace: Option<Trace>,
}

pub struct PassGradients {
    pub d_x: Arc<Array>,
    pub d_initial: States,
    pub d_weights: Array,
}

/// What a training pass leaves for the backward pass.
pub struct Trace {
    pass: Pass,
    y: Arc<Array>,
    reserve: Bytes,
}

/// The descriptors and the work space of one pass.
struct Described {
    network: RnnDescriptor,
    x: Owned<sys::cudnnRNNDataStruct>,
    y: Owned<sys::cudnnRNNDataStruct>,
    h: Owned<sys::cudnnTensorStruct>,
    c: Owned<sys::cudnnTensorStruct>,
    work: Bytes,
    reserve_bytes: usize,
}

fn pointers(states: &States) -> StateParts<*mut c_void> {
    states.as_ref().map(|state| state.as_ref().map_or(null_mut(), |state| state.bytes.pointer()))
}

impl Pass {
    fn describe(&self, session: &mut Session, mode: cudnnForwardMode_t) -> Result<Described> {
        let Network { gpu, shape, .. } = &*self.network;
        let batch = self.lengths.len();
        let lengths =
            self.lengths.iter().map(|&length| narrow(length)).collect::<Result<Vec<_>>>()?;
        let network = RnnDescriptor::new(gpu, session, shape, self.dropout)?;
        let x = descriptors::sequences(shape, &lengths, shape.inputs)?;
        let mut work = 0;
        let mut reserve_bytes = 0;
        // SAFETY: the handle and the descriptors are alive.
        #[expect(unsafe_code)]
        unsafe {
            call!(cudnnGetRNNTempSpaceSizes(
                session.handle,
                network.rnn.raw,
                mode,
                x.raw,
                &mut work,
                &mut reserve_bytes
            ))
        }?;
        Ok(Described {
            y: descriptors::sequences(shape, &lengths, shape.directions * shape.outputs)?,
            h: descriptors::state(shape, batch, shape.outputs)?,
            c: descriptors::state(shape, batch, shape.units)?,
            work: Bytes::unfilled(gpu, work)?,
            network,
            x,
            reserve_bytes,
        })
    }

    fn array(&self, len: usize) -> Result<Arc<Array>> {
        Array::unfilled(&self.network.gpu, len, self.network.shape.element()).map(Arc::new)
    }

    fn state_lens(&self) -> StateParts<usize> {
        let shape = &self.network.shape;
        StateParts { hidden: shape.outputs, cell: shape.units }
            .map(|width| shape.layers * shape.directions * self.lengths.len() * width)
    }

    fn new_states(&self) -> Result<States> {
        let lens = self.state_lens();
        let has_cell_state = self.network.shape.cell.declaration().has_cell_state;
        let cell = has_cell_state.then(|| self.array(lens.cell)).transpose()?;
        Ok(States { hidden: Some(self.array(lens.hidden)?), cell })
    }

    /// cuDNN cannot see the sizes of its buffers, so the safety of its calls rests on this.
    fn assert_fits(&self, rows: &Array, width: usize, states: &States) {
        let fits = |array: &Array, len| {
            array.len == len && array.is_on(&self.network.gpu, self.network.shape.element())
        };
        assert!(fits(rows, self.lengths.iter().sum::<usize>() * width));
        let lens = self.state_lens();
        assert!(states.hidden.as_ref().is_none_or(|hidden| fits(hidden, lens.hidden)));
        assert!(states.cell.as_ref().is_none_or(|cell| fits(cell, lens.cell)));
    }

    pub fn forward(self, training: bool) -> Result<PassOutputs> {
        use cudnnForwardMode_t::{CUDNN_FWD_MODE_INFERENCE, CUDNN_FWD_MODE_TRAINING};
        let network = self.network.clone();
        let Network { gpu, shape, weights, .. } = &*network;
        let mut session = network.gpu.session()?;
        self.assert_fits(&self.x, shape.inputs, &self.initial);
        // cuDNN drops out only in training mode.
        let mode = if training || self.dropout.is_some() {
            CUDNN_FWD_MODE_TRAINING
        } else {
            CUDNN_FWD_MODE_INFERENCE
        };
        let (on, last) = (self.describe(&mut session, mode)?, self.new_states()?);
        let y = self.array(self.x.len / shape.inputs * shape.directions * shape.outputs)?;
        let reserve = Bytes::unfilled(gpu, on.reserve_bytes)?;
        let StateParts { hidden: hx, cell: cx } = pointers(&self.initial);
        let StateParts { hidden: hy, cell: cy } = pointers(&last);
        // SAFETY: every buffer has the size that its descriptor or cuDNN gave, and only new ones are written.
        #[expect(unsafe_code)]
        unsafe {
            call!(cudnnRNNForward(
                session.handle,
                on.network.rnn.raw,
                mode,
                null(),
                on.x.raw,
                self.x.bytes.pointer(),
                on.y.raw,
                y.bytes.pointer(),
                on.h.raw,
                hx,
                hy,
                on.c.raw,
                cx,
                cy,
                weights.bytes.len,
                weights.bytes.pointer(),
                on.work.len,
                on.work.pointer(),
                reserve.len,
                reserve.pointer(),
            ))
        }?;
        let trace = training.then(|| Trace { pass: self, y: y.clone(), reserve });
        Ok(PassOutputs { y, last, trace })
    }
}

impl Trace {
    pub fn network(&self) -> &Arc<Network> {
        &self.pass.network
    }

    /// It uses up the reserve space.
    pub fn backward(self, dy: Option<Arc<Array>>, d_last: &States) -> Result<PassGradients> {
        let Self { pass, y, reserve } = &self;
        let Network { gpu, shape, weights, .. } = &*pass.network;
        let mut session = pass.network.gpu.session()?;
        let dy = match dy {
            Some(dy) => dy,
            None => Arc::new(Array::zeros(gpu, y.len, shape.element())?),
        };
        pass.assert_fits(&dy, shape.directions * shape.outputs, d_last);
        let on = pass.describe(&mut session, cudnnForwardMode_t::CUDNN_FWD_MODE_TRAINING)?;
        let dx = pass.array(pass.x.len)?;
        let d_initial = pass.new_states()?;
        let d_weights = Array::zeros(gpu, weights.len, shape.element())?;
        let StateParts { hidden: hx, cell: cx } = pointers(&pass.initial);
        let StateParts { hidden: dhy, cell: dcy } = pointers(d_last);
        let StateParts { hidden: dhx, cell: dcx } = pointers(&d_initial);
        // SAFETY: as in the forward pass, whose buffers are unchanged. The data's pass has to come first.
        #[expect(unsafe_code)]
        unsafe {
            call!(cudnnRNNBackwardData_v8(
                session.handle,
                on.network.rnn.raw,
                null(),
                on.y.raw,
                y.bytes.pointer(),
                dy.bytes.pointer(),
                on.x.raw,
                dx.bytes.pointer(),
                on.h.raw,
                hx,
                dhy,
                dhx,
                on.c.raw,
                cx,
                dcy,
                dcx,
                weights.bytes.len,
                weights.bytes.pointer(),
                on.work.len,
                on.work.pointer(),
                reserve.len,
                reserve.pointer(),
            ))?;
            call!(cudnnRNNBackwardWeights_v8(
                session.handle,
                on.network.rnn.raw,
                sys::cudnnWgradMode_t::CUDNN_WGRAD_MODE_ADD,
                null(),
                on.x.raw,
                pass.x.bytes.pointer(),
                on.h.raw,
                hx,
                on.y.raw,
                y.bytes.pointer(),
                d_weights.bytes.len,
                d_weights.bytes.pointer(),
                on.work.len,
                on.work.pointer(),
                reserve.len,
                reserve.pointer(),
            ))?;
        }
        Ok(PassGradients { d_x: dx, d_initial, d_weights })
    }
}
