//! cuDNN's descriptors, each destroyed when it is dropped.

use std::ptr::null_mut;

use cudarc::cudnn::sys::{self, cudnnDataType_t, cudnnMathType_t, cudnnRNNMode_t, cudnnStatus_t};

use super::gpu::{Gpu, Session, call, check};
use super::{Element, Shape};
use crate::cell::Cell;
use crate::layer_shape::LayerDropout;
use crate::{Error, Precision, Result};

pub struct Owned<T> {
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> cudnnStatus_t,
}

impl<T> Owned<T> {
    /// # Safety
    /// The two must be cuDNN's functions for this kind of descriptor.
    #[expect(unsafe_code)]
    unsafe fn new(
        create: unsafe fn(*mut *mut T) -> cudnnStatus_t,
        destroy: unsafe fn(*mut T) -> cudnnStatus_t,
    ) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the caller's promise.
        check("creating a descriptor", unsafe { create(&mut raw) })?;
        Ok(Self { raw, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        #[expect(unsafe_code)]
        unsafe {
            (self.destroy)(self.raw)
        };
    }
}

pub fn narrow(size: usize) -> Result<i32> {
    i32::try_from(size).map_err(|_| Error::device(format!("cuDNN cannot take a size of {size}")))
}

fn data_type(shape: &Shape) -> cudnnDataType_t {
    match shape.element() {
        Element::F32 => cudnnDataType_t::CUDNN_DATA_FLOAT,
        Element::Bf16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
    }
}

pub fn empty_tensor() -> Result<Owned<sys::cudnnTensorStruct>> {
    // SAFETY: a matching pair.
    #[expect(unsafe_code)]
    unsafe {
        Owned::new(sys::cudnnCreateTensorDescriptor, sys::cudnnDestroyTensorDescriptor)
    }
}

/// A dense `[L·D, batch, width]` state.
pub fn state(shape: &Shape, batch: usize, width: usize) -> Result<Owned<sys::cudnnTensorStruct>> {
    let dims = [narrow(shape.layers * shape.directions)?, narrow(batch)?, narrow(width)?];
    let (descriptor, strides) = (empty_tensor()?, [narrow(batch * width)?, dims[2], 1]);
    // SAFETY: both arrays have the three entries that the call is told of.
    #[expect(unsafe_code)]
    unsafe {
        call!(cudnnSetTensorNdDescriptor(
            descriptor.raw,
            data_type(shape),
            3,
            dims.as_ptr(),
            strides.as_ptr()
        ))
    }?;
    Ok(descriptor)
}

/// Packed rows of `width`, for lengths that fall and are not zero.
pub fn sequences(
    shape: &Shape,
    lengths: &[i32],
    width: usize,
) -> Result<Owned<sys::cudnnRNNDataStruct>> {
    // cuDNN 9.1 does not check the order.
    assert!(lengths.is_sorted_by(|a, b| a >= b) && lengths.last().is_some_and(|&last| last > 0));
    let layout = sys::cudnnRNNDataLayout_t::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
    // SAFETY: a matching pair, and as many lengths as the call is told of. It copies them.
    #[expect(unsafe_code)]
    unsafe {
        let descriptor =
            Owned::new(sys::cudnnCreateRNNDataDescriptor, sys::cudnnDestroyRNNDataDescriptor)?;
        call!(cudnnSetRNNDataDescriptor(
            descriptor.raw,
            data_type(shape),
            layout,
            lengths[0],
            narrow(lengths.len())?,
            narrow(width)?,
            lengths.as_ptr(),
            null_mut()
        ))?;
        Ok(descriptor)
    }
}

/// The network's descriptor points to the dropout's, which is therefore dropped after it.
pub struct RnnDescriptor {
    pub rnn: Owned<sys::cudnnRNNStruct>,
    _dropout: Owned<sys::cudnnDropoutStruct>,
}

/// The generators' states are seeded on a GPU's first use of dropout, which is slow, and then go on.
fn dropout(
    gpu: &Gpu,
    session: &mut Session,
    LayerDropout { p, seed }: LayerDropout,
) -> Result<Owned<sys::cudnnDropoutStruct>> {
    // SAFETY: a matching pair. The states have the size that cuDNN asked for, and live as long as the GPU.
    #[expect(unsafe_code)]
    unsafe {
        let descriptor =
            Owned::new(sys::cudnnCreateDropoutDescriptor, sys::cudnnDestroyDropoutDescriptor)?;
        match session.dropout_states {
            _ if p == 0.0 => call!(cudnnSetDropoutDescriptor(
                descriptor.raw,
                session.handle,
                0.0,
                null_mut(),
                0,
                0
            ))?,
            Some((states, size)) => call!(cudnnRestoreDropoutDescriptor(
                descriptor.raw,
                session.handle,
                p,
                states as _,
                size,
                seed
            ))?,
            None => {
                let mut needed = 0;
                call!(cudnnDropoutGetStatesSize(session.handle, &mut needed))?;
                let (states, size) = gpu.allocate(needed)?;
                let seeded = call!(cudnnSetDropoutDescriptor(
                    descriptor.raw,
                    session.handle,
                    p,
                    states as _,
                    size,
                    seed
                ));
                if let Err(error) = seeded {
                    gpu.recycle((states, size));
                    return Err(error);
                }
                session.dropout_states = Some((states, size));
            }
        }
        Ok(descriptor)
    }
}

impl RnnDescriptor {
    pub fn new(
        gpu: &Gpu,
        session: &mut Session,
        shape: &Shape,
        between_layers: Option<LayerDropout>,
    ) -> Result<Self> {
        use sys::{cudnnDirectionMode_t as Directions, cudnnRNNBiasMode_t as Biases};
        let mode = match shape.cell {
            Cell::Lstm => cudnnRNNMode_t::CUDNN_LSTM,
            Cell::Gru => cudnnRNNMode_t::CUDNN_GRU,
            Cell::RnnTanh => cudnnRNNMode_t::CUDNN_RNN_TANH,
            Cell::RnnRelu => cudnnRNNMode_t::CUDNN_RNN_RELU,
            other => return Err(Error::device(format!("cuDNN lacks {other:?}"))),
        };
        // The default lets f32 run as TF32.
        let math = match shape.precision {
            Precision::F32 => cudnnMathType_t::CUDNN_FMA_MATH,
            Precision::Tf32 => cudnnMathType_t::CUDNN_DEFAULT_MATH,
            Precision::Bf16 => cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
        };
        let dropout = dropout(gpu, session, between_layers.unwrap_or_default())?;
        // SAFETY: a matching pair, and the result keeps the dropout descriptor alive.
        #[expect(unsafe_code)]
        unsafe {
            let rnn = Owned::new(sys::cudnnCreateRNNDescriptor, sys::cudnnDestroyRNNDescriptor)?;
            call!(cudnnSetRNNDescriptor_v8(
                rnn.raw,
                sys::cudnnRNNAlgo_t::CUDNN_RNN_ALGO_STANDARD,
                mode,
                if shape.bias { Biases::CUDNN_RNN_DOUBLE_BIAS } else { Biases::CUDNN_RNN_NO_BIAS },
                if shape.directions == 2 {
                    Directions::CUDNN_BIDIRECTIONAL
                } else {
                    Directions::CUDNN_UNIDIRECTIONAL
                },
                sys::cudnnRNNInputMode_t::CUDNN_LINEAR_INPUT,
                data_type(shape),
                cudnnDataType_t::CUDNN_DATA_FLOAT,
                math,
                narrow(shape.inputs)?,
                narrow(shape.units)?,
                narrow(shape.outputs)?,
                narrow(shape.layers)?,
                dropout.raw,
                0,
            ))?;
            Ok(Self { rnn, _dropout: dropout })
        }
    }
}
