//! Softmax over the last axis.

use crate::cpu::kernels::softmax as cpu;
use crate::cpu::threads::Threads;
use crate::{Result, Tensor};

pub fn softmax(x: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.shape())?;
    cpu::softmax(Threads::all(), y.features_mut()?, x.features()?);
    Ok(y)
}

pub fn log_softmax(x: &Tensor) -> Result<Tensor> {
    let mut y = Tensor::unfilled(x.shape())?;
    cpu::log_softmax(Threads::all(), y.features_mut()?, x.features()?);
    Ok(y)
}
