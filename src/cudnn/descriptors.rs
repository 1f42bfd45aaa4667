//! cuDNN's descriptors, each destroyed when it is dropped.

use std::ptr::null_mut;

use super::Shape;
use crate::cell::Cell;
use crate::cuda::api::{self, Cudnn, Handle};
use crate::cuda::{Element, Gpu};
use crate::{Error, Precision, Result};

#[derive(Clone, Copy)]
enum Kind {
    Tensor,
    Sequences,
    Dropout,
    Network,
}

pub struct Descriptor {
    pub raw: Handle,
    kind: Kind,
    cudnn: &'static Cudnn,
}

impl Descriptor {
    fn new(gpu: &Gpu, kind: Kind) -> Result<Self> {
        let (cudnn, mut raw) = (gpu.cudnn, 0);
        // SAFETY: the descriptor has a place to go.
        #[expect(unsafe_code)]
        unsafe {
            match kind {
                Kind::Tensor => cudnn.cudnnCreateTensorDescriptor(&mut raw),
                Kind::Sequences => cudnn.cudnnCreateRNNDataDescriptor(&mut raw),
                Kind::Dropout => cudnn.cudnnCreateDropoutDescriptor(&mut raw),
                Kind::Network => cudnn.cudnnCreateRNNDescriptor(&mut raw),
            }
        }?;
        Ok(Self { raw, kind, cudnn })
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        #[expect(unsafe_code)]
        unsafe {
            match self.kind {
                Kind::Tensor => self.cudnn.cudnnDestroyTensorDescriptor(self.raw),
                Kind::Sequences => self.cudnn.cudnnDestroyRNNDataDescriptor(self.raw),
                Kind::Dropout => self.cudnn.cudnnDestroyDropoutDescriptor(self.raw),
                Kind::Network => self.cudnn.cudnnDestroyRNNDescriptor(self.raw),
            }
        }
        .ok();
    }
}

pub fn narrow(size: usize) -> Result<i32> {
    i32::try_from(size).map_err(|_| Error::device(format!("cuDNN cannot take a size of {size}")))
}

fn data_type(shape: &Shape) -> i32 {
    if shape.element() == Element::Bf16 { api::CUDNN_DATA_BFLOAT16 } else { api::CUDNN_DATA_FLOAT }
}

pub fn empty_tensor(gpu: &Gpu) -> Result<Descriptor> {
    Descriptor::new(gpu, Kind::Tensor)
}

/// A dense `[L·D, batch, width]` state.
pub fn state(gpu: &Gpu, shape: &Shape, batch: usize, width: usize) -> Result<Descriptor> {
    let sizes = [narrow(shape.layers * shape.directions)?, narrow(batch)?, narrow(width)?];
    let (descriptor, strides) = (empty_tensor(gpu)?, [narrow(batch * width)?, sizes[2], 1]);
    // SAFETY: both arrays have the three entries that the call is told of.
    #[expect(unsafe_code)]
    unsafe {
        gpu.cudnn.cudnnSetTensorNdDescriptor(
            descriptor.raw,
            data_type(shape),
            3,
            sizes.as_ptr(),
            strides.as_ptr(),
        )
    }?;
    Ok(descriptor)
}

/// Packed rows of `width`, for lengths that fall and are not zero.
pub fn sequences(gpu: &Gpu, shape: &Shape, lengths: &[i32], width: usize) -> Result<Descriptor> {
    // cuDNN 9.1 does not check the order.
    assert!(lengths.is_sorted_by(|a, b| a >= b) && lengths.last().is_some_and(|&last| last > 0));
    let descriptor = Descriptor::new(gpu, Kind::Sequences)?;
    // SAFETY: there are as many lengths as the call is told of. It copies them.
    #[expect(unsafe_code)]
    unsafe {
        gpu.cudnn.cudnnSetRNNDataDescriptor(
            descriptor.raw,
            data_type(shape),
            api::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
            lengths[0],
            narrow(lengths.len())?,
            narrow(width)?,
            lengths.as_ptr(),
            null_mut(),
        )
    }?;
    Ok(descriptor)
}

/// The network's descriptor points to one for no dropout, which is therefore dropped after it.
pub struct NetworkDescriptor {
    pub network: Descriptor,
    _dropout: Descriptor,
}

impl NetworkDescriptor {
    pub fn new(gpu: &Gpu, shape: &Shape) -> Result<Self> {
        let cell = match shape.cell {
            Cell::Lstm => api::CUDNN_LSTM,
            Cell::Gru => api::CUDNN_GRU,
            Cell::RnnTanh => api::CUDNN_RNN_TANH,
            Cell::RnnRelu => api::CUDNN_RNN_RELU,
            other => return Err(Error::device(format!("cuDNN lacks {other:?}"))),
        };
        // The default lets f32 run as TF32.
        let math = match shape.precision {
            Precision::F32 => api::CUDNN_FMA_MATH,
            Precision::Tf32 => api::CUDNN_DEFAULT_MATH,
            Precision::Bf16 => api::CUDNN_TENSOR_OP_MATH,
            Precision::Int8 => unreachable!("a GPU refuses int8"),
        };
        let dropout = Descriptor::new(gpu, Kind::Dropout)?;
        let (network, queue) = (Descriptor::new(gpu, Kind::Network)?, gpu.queue()?);
        // SAFETY: both descriptors are alive, and the result keeps them so.
        #[expect(unsafe_code)]
        unsafe {
            gpu.cudnn.cudnnSetDropoutDescriptor(dropout.raw, queue.cudnn, 0.0, 0, 0, 0)?;
            gpu.cudnn.cudnnSetRNNDescriptor_v8(
                network.raw,
                api::CUDNN_RNN_ALGO_STANDARD,
                cell,
                if shape.bias { api::CUDNN_RNN_DOUBLE_BIAS } else { api::CUDNN_RNN_NO_BIAS },
                if shape.directions == 2 {
                    api::CUDNN_BIDIRECTIONAL
                } else {
                    api::CUDNN_UNIDIRECTIONAL
                },
                api::CUDNN_LINEAR_INPUT,
                data_type(shape),
                api::CUDNN_DATA_FLOAT,
                math,
                narrow(shape.inputs)?,
                narrow(shape.units)?,
                narrow(shape.outputs)?,
                narrow(shape.layers)?,
                dropout.raw,
                0,
            )?;
        }
        Ok(Self { network, _dropout: dropout })
    }
}
