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

impl<const GATES: usize> Norm<GATES> {
    /// Finds the mean and the variance of `value(units, gate)`, which must be zero past the row's end.
    #[inline(always)]
    pub fn fit<'a, S: Simd>(
        self,
        simd: S,
        row: ForwardRow<'a>,
        value: impl Fn(ForwardUnits<S>, usize) -> Vector<S>,
    ) -> Fitted<'a, GATES> {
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
        Fitted { norm: self, row, mean, scale }
    }

    /// From the slots `d_output` to the slots `d_input`. Until then the slot `scale` must be left alone.
    #[inline(always)]
    pub fn backward<S: Simd>(self, simd: S, row: BackwardRow) {
        let (units, zeros) = (row.units(), [Vector::<S>::splat(simd, 0.0); GATES]);
        let scale = row.at(Span::first(simd, units)).slot(self.scale).as_slice()[0];

        // The parts of the gradient that would only change the mean or the variance have no effect.
        let (mut to_mean, mut to_variance) = (zeros, zeros);
        for gate in 0..GATES {
            let (gain, [mut mean, mut variance]) = (row.parameter(self.gain, gate), [zeros[0]; 2]);
            for_spans!(simd, units, |span| {
                let at = row.at(span);
                let d_standard = at.slot(self.d_output + gate) * at.of(gain);
                mean += d_standard;
                variance = d_standard.mul_add(at.slot(self.standard + gate), variance);
            });
            (to_mean[gate], to_variance[gate]) = (mean, variance);
        }
        let to_mean = mean_of::<S, GATES>(to_mean, units);
        let to_variance = mean_of::<S, GATES>(to_variance, units);

        for gate in 0..GATES {
            let gain = row.parameter(self.gain, gate);
            for_spans!(simd, units, |span| {
                let at = row.at(span);
                let (d, standard) = (at.slot(self.d_output + gate), at.slot(self.standard + gate));
                let lost = standard.mul_add(to_variance, to_mean);
                at.set_slot(self.d_input + gate, (d * at.of(gain) - lost) * scale);
                at.set_slot(self.standard + gate, d * standard);
            });
        }
    }

    /// One gate of the norm, for [`Gate::output`].
    #[inline(always)]
    pub fn saved_gate(self, row: BackwardRow<'_>, gate: usize) -> Gate<'_> {
        let (gain, bias) = (row.parameter(self.gain, gate), row.parameter(self.bias, gate));
        Gate { gain, bias, standard: self.standard + gate }
    }
}

/// A [`Norm`] with the statistics of one token.
#[derive(Clone, Copy)]
pub struct Fitted<'a, const GATES: usize> {
    norm: Norm<GATES>,
    row: ForwardRow<'a>,
    mean: f32,
    scale: f32,
}

impl<'a, const GATES: usize> Fitted<'a, GATES> {
    #[inline(always)]
    pub fn gate(self, gate: usize) -> FittedGate<'a> {
        let Self { norm, row, mean, scale } = self;
        let (gain, bias) = (row.parameter(norm.gain, gate), row.parameter(norm.bias, gate));
        FittedGate { gate: Gate { gain, bias, standard: norm.standard + gate }, mean, scale }
    }
}

/// The norms of a cell's two products, for one token.
#[derive(Clone, Copy)]
pub struct Products<'a, const GATES: usize> {
    pub of_input: Fitted<'a, GATES>,
    pub of_state: Fitted<'a, GATES>,
}

impl<'a, const GATES: usize> Products<'a, GATES> {
    #[inline(always)]
    pub fn fit<S: Simd>(
        simd: S,
        row: ForwardRow<'a>,
        of_input: Norm<GATES>,
        of_state: Norm<GATES>,
    ) -> Self {
        Self {
            of_input: of_input.fit(
                simd,
                row,
                #[inline(always)]
                |at, gate| at.slot(gate),
            ),
            of_state: of_state.fit(
                simd,
                row,
                #[inline(always)]
                |at, gate| at.product(gate),
            ),
        }
    }

    /// Replaces a gate of the input's product by the sum of both products, normalised.
    #[inline(always)]
    pub fn sum_into_slot<S: Simd>(self, simd: S, gate: usize) {
        let (row, of_input, of_state) =
            (self.of_input.row, self.of_input.gate(gate), self.of_state.gate(gate));
        for_spans!(simd, row.units(), |span| {
            let at = row.at(span);
            at.set_slot(
                gate,
                of_input.apply(at, at.slot(gate)) + of_state.apply(at, at.product(gate)),
            );
        });
    }
}

/// One gate's parameters, which are looked up once for all its units, and its slot.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    gain: &'a [f32],
    bias: &'a [f32],
    standard: usize,
}

impl Gate<'_> {
    /// What the norm gave in the forward pass.
    #[inline(always)]
    pub fn output<S: Simd>(self, at: BackwardUnits<S>) -> Vector<S> {
        at.slot(self.standard).mul_add(at.of(self.gain), at.of(self.bias))
    }
}

#[derive(Clone, Copy)]
pub struct FittedGate<'a> {
    gate: Gate<'a>,
    mean: f32,
    scale: f32,
}

impl FittedGate<'_> {
    /// Normalises `value`.
    #[inline(always)]
    pub fn apply<S: Simd>(self, at: ForwardUnits<S>, value: Vector<S>) -> Vector<S> {
        let standard = (value - self.mean) * self.scale;
        at.save(self.gate.standard, standard);
        standard.mul_add(at.of(self.gate.gain), at.of(self.gate.bias))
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
