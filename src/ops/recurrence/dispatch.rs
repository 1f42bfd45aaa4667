//! A pass, handed to its backend.

use super::call::{Call, InputGradients, LayerState, OutputGradients, Outputs};
use super::on_cpu::{self, CpuRecord};
use super::on_cudnn::{self, CudnnRecord};
use super::on_gpu::{self, GpuRecord};
use crate::device::Backend;
use crate::layer_shape::PerParameter;
use crate::ops::GradientSum;
use crate::{Result, Tensor};

/// What a training pass keeps for the backward pass.
pub enum Record {
    Cpu(Box<CpuRecord>),
    Gpu(Box<GpuRecord>),
    Cudnn(Box<CudnnRecord>),
}

/// Runs the layers on `input`, from each one's `initial` state. With `save` there is a record.
pub fn forward(
    backend: Backend,
    call: Call,
    input: Tensor,
    initial: &[LayerState],
    save: bool,
) -> Result<(Outputs, Option<Record>)> {
    match backend {
        Backend::Cpu if initial.len() > 1 => {
            assert!(!save, "the CPU takes several layers only in inference");
            Ok((on_cpu::pipeline(call, &input, initial)?, None))
        }
        Backend::Cpu => {
            let (outputs, record) = on_cpu::forward(call, input, &initial[0], save)?;
            Ok((outputs, record.map(Box::new).map(Record::Cpu)))
        }
        Backend::GpuSteps(gpu, precision) => {
            let (outputs, record) =
                on_gpu::forward(gpu, precision, call, &input, &initial[0], save)?;
            Ok((outputs, record.map(Box::new).map(Record::Gpu)))
        }
        Backend::Cudnn { gpu, precision, .. } => {
            let (outputs, record) = on_cudnn::forward(gpu, precision, call, &input, initial, save)?;
            Ok((outputs, record.map(Box::new).map(Record::Cudnn)))
        }
    }
}

impl Record {
    /// Adds the parameters' gradients to `sums`, which are in the order of the call's weights.
    pub fn backward(
        self,
        d: OutputGradients,
        wants_input: bool,
        sums: &mut [PerParameter<GradientSum>],
    ) -> Result<InputGradients> {
        match self {
            Self::Cpu(record) => record.backward(d, wants_input, sums),
            Self::Gpu(record) => record.backward(d, wants_input, sums),
            Self::Cudnn(record) => record.backward(d, sums),
        }
    }
}
