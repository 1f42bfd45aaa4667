//! `h = a * h_before + b` along each sequence.

use super::views::location_of;
use crate::cpu::kernels::linear_recurrence as cpu;
use crate::cpu::threads::Threads;
use crate::cuda::Gpu;
use crate::cuda::kernels::linear_recurrence as cuda;
use crate::device::HOST;
use crate::indices::Segments;
use crate::{Result, Tensor};

/// What both passes read.
#[derive(Clone, Copy)]
pub struct LinearRecurrence<'a> {
    /// Each sequence's rows, in the order in which they are read. Every row must be in just one.
    pub sequences: Segments<'a>,
    /// `[N, ..]`, as `b` and `h` are.
    pub a: &'a Tensor,
    /// `[B, ..]`.
    pub initial: &'a Tensor,
}

impl<'a> LinearRecurrence<'a> {
    pub fn forward(self, b: &Tensor) -> Result<Tensor> {
        let mut h = Tensor::unfilled(location_of([b, self.a, self.initial]), b.shape())?;
        match h.location() {
            HOST => cpu::forward(Threads::all(), h.matrix_mut(1)?, self.on_cpu()?, b.matrix(1)?),
            Some(gpu) => {
                cuda::forward(&h.matrix_on(gpu, 1)?, &self.on_gpu(gpu)?, &b.matrix_on(gpu, 1)?)?
            }
        }
        Ok(h)
    }

    /// The gradients of `a`, `b` and the initial state.
    pub fn backward(self, h: &Tensor, d_h: &Tensor) -> Result<[Tensor; 3]> {
        let like = |x: &Tensor| Tensor::unfilled(h.location(), x.shape());
        let (mut d_a, mut d_b, mut d_initial) = (like(h)?, like(h)?, like(self.initial)?);
        match h.location() {
            HOST => {
                let (out, h, d_h) =
                    ([d_a.matrix_mut(1)?, d_b.matrix_mut(1)?], h.matrix(1)?, d_h.matrix(1)?);
                cpu::backward(
                    Threads::all(),
                    out,
                    d_initial.matrix_mut(1)?,
                    self.on_cpu()?,
                    h,
                    d_h,
                );
            }
            Some(gpu) => {
                let on_gpu = |x: &Tensor| x.matrix_on(gpu, 1);
                let out = [&on_gpu(&d_a)?, &on_gpu(&d_b)?, &on_gpu(&d_initial)?];
                cuda::backward(out, &self.on_gpu(gpu)?, &on_gpu(h)?, &on_gpu(d_h)?)?;
            }
        }
        Ok([d_a, d_b, d_initial])
    }

    fn on_cpu(self) -> Result<cpu::Recurrence<'a>> {
        let Self { sequences, a, initial } = self;
        Ok(cpu::Recurrence { sequences, a: a.matrix(1)?, initial: initial.matrix(1)? })
    }

    fn on_gpu(self, gpu: &'static Gpu) -> Result<cuda::Recurrence<'a>> {
        let (a, initial) = (self.a.matrix_on(gpu, 1)?, self.initial.matrix_on(gpu, 1)?);
        Ok(cuda::Recurrence { sequences: self.sequences, a, initial })
    }
}
