//! Layer normalisation within a cell's equations, forward and backward.

use fearless_simd::prelude::*;

use crate::cpu::recurrence::backward_row::{BackwardRow, BackwardUnits};
use crate::cpu::recurrence::forward_row::{ForwardRow, ForwardUnits};
use crate::cpu::simd::{Span, Vector};

/// What is added to a variance, as in Haste and PyTorch.
const EPSILON: f32 = 1e-5;

/// One norm over `GATES` vectors of a token's units: where its parameters and its slots are.
#[derive(Clone, Copy)]
pub struct Norm<const GATES: usize> {
    pub gain: usize,
    pub bias: usize,
    /// The first slot for the standardised values. Their terms of the gain's gradient replace them.
    pub standard: usize,
    /// The slot whose first units save one over the standard deviation.
    pub scale: usize,
    /// The first slot for the gradient of the norm's output, which is also that of its bias.
    pub d_output: usize,
    /// The first slot for the gradient of the norm's input.
    pub d_input: usize,
}

/// A [`Norm`] with the statistics of one token.
#[derive(Clone, Copy)]
pub struct Fitted<const GATES: usize> {
    norm: Norm<GATES>,
    units: usize,
    mean: f32,
    scale: f32,
}

impl<const GATES: usize> Norm<GATES> {
    /// Finds the mean and the variance of `value(units, gate)`, which must be zero past the row's end.
    #[inline(always)]
    pub fn fit<S: Simd>(
        self,
        simd: S,
        row: ForwardRow,
        value: impl Fn(ForwardUnits<S>, usize) -> Vector<S>,
    ) -> Fitted<GATES> {
        // Each gate has its own sum, so that one addition need not wait for the last.
        let (units, zeros) = (row.units(), [Vector::<S>::splat(simd, 0.0); GATES]);
        let (mut sums, mut squares) = (zeros, zeros);
        for_spans!(simd, units, |span| for (gate, sum) in sums.iter_mut().enumerate() {
            *sum += value(row.at(span), gate);
        });
        let mean = mean_of::<S, GATES>(sums, units);
        for_spans!(simd, units, |span| for (gate, sum) in squares.iter_mut().enumerate() {
            let centred = span.trim(value(row.at(span), gate) - mean);
            *sum = centred.mul_add(centred, *sum);
        });
        let scale = (mean_of::<S, GATES>(squares, units) + EPSILON).sqrt().recip();
        let first = Span::first(simd, units);
        row.at(first).save(self.scale, first.splat(scale));
        Fitted { norm: self, units, mean, scale }
    }

    /// One gate of the norm's output, from what the forward pass saved.
    #[inline(always)]
    pub fn output<S: Simd>(self, at: BackwardUnits<S>, gate: usize, units: usize) -> Vector<S> {
        let (gain, bias) =
            (at.parameter(self.gain, gate * units), at.parameter(self.bias, gate * units));
        at.slot(self.standard + gate).mul_add(gain, bias)
    }

    /// From the slots `d_output` to the slots `d_input`. Until then the slot `scale` must be left alone.
    #[inline(always)]
    pub fn backward<S: Simd>(self, simd: S, row: BackwardRow) {
        let (units, zeros) = (row.units(), [Vector::<S>::splat(simd, 0.0); GATES]);
        let scale = row.at(Span::first(simd, units)).slot(self.scale).as_slice()[0];

        // The parts of the gradient that would only change the mean or the variance have no effect.
        let (mut to_mean, mut to_variance) = (zeros, zeros);
        for_spans!(simd, units, |span| for gate in 0..GATES {
            let at = row.at(span);
            let d_standard = at.slot(self.d_output + gate) * at.parameter(self.gain, gate * units);
            to_mean[gate] += d_standard;
            to_variance[gate] =
                d_standard.mul_add(at.slot(self.standard + gate), to_variance[gate]);
        });
        let to_mean = mean_of::<S, GATES>(to_mean, units);
        let to_variance = mean_of::<S, GATES>(to_variance, units);

        for_spans!(simd, units, |span| for gate in 0..GATES {
            let at = row.at(span);
            let (d, standard) = (at.slot(self.d_output + gate), at.slot(self.standard + gate));
            let d_standard = d * at.parameter(self.gain, gate * units);
            let lost = standard.mul_add(to_variance, to_mean);
            at.set_slot(self.d_input + gate, (d_standard - lost) * scale);
            at.set_slot(self.standard + gate, d * standard);
        });
    }
}

impl<const GATES: usize> Fitted<GATES> {
    /// Normalises one gate's `value`.
    #[inline(always)]
    pub fn apply<S: Simd>(self, at: ForwardUnits<S>, gate: usize, value: Vector<S>) -> Vector<S> {
        let (norm, first) = (self.norm, gate * self.units);
        let standard = (value - self.mean) * self.scale;
        at.save(norm.standard + gate, standard);
        standard.mul_add(at.parameter(norm.gain, first), at.parameter(norm.bias, first))
    }
}

/// The mean over all gates and units, from a vector of sums for each gate.
#[inline(always)]
fn mean_of<S: Simd, const GATES: usize>(sums: [Vector<S>; GATES], units: usize) -> f32 {
    let mut total = sums[0];
    for &sum in &sums[1..] {
        total += sum;
    }
    total.reduce_sum() / (GATES * units) as f32
}
