//! Each cell's equations, backward beside forward, for one vector of units.

use std::ops::Range;

use fearless_simd::prelude::*;
use serde::{Deserialize, Serialize};

use crate::kernels::isa::Vector;
use crate::kernels::math::{gate, relu, tanh};

/// The kind of a recurrent layer. Equations and gate order are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cell {
    /// Long short-term memory, as `nn.LSTM`.
    Lstm,
    /// The gated recurrent unit, as `nn.GRU`.
    Gru,
    /// The GRU of Cho et al. (2014), and ONNX's default: the reset gate acts on the state before
    /// the candidate's recurrent product. Parameters are those of [`Self::Gru`].
    GruResetFirst,
    /// Elman's network with tanh, as `nn.RNN`.
    RnnTanh,
    /// Elman's network with ReLU, as `nn.RNN(nonlinearity="relu")`.
    RnnRelu,
}

/// Evaluates `$body` with `$equations` as the type that implements a [`Cell`].
macro_rules! with_equations {
    ($cell:expr, |$equations:ident| $body:expr) => {{
        use $crate::kernels::recurrence::cells::{Cell, Elman, Gru, GruResetFirst, Lstm};
        match $cell {
            Cell::Lstm => {
                type $equations = Lstm;
                $body
            }
            Cell::Gru => {
                type $equations = Gru;
                $body
            }
            Cell::GruResetFirst => {
                type $equations = GruResetFirst;
                $body
            }
            Cell::RnnTanh => {
                type $equations = Elman<false>;
                $body
            }
            Cell::RnnRelu => {
                type $equations = Elman<true>;
                $body
            }
        }
    }};
}
pub(super) use with_equations;

impl Cell {
    pub(crate) fn gates(self) -> usize {
        with_equations!(self, |E| E::GATES)
    }

    pub(crate) fn has_memory(self) -> bool {
        with_equations!(self, |E| E::HAS_MEMORY)
    }

    pub(crate) fn slots(self) -> usize {
        with_equations!(self, |E| E::SLOTS)
    }

    pub(crate) fn joint_gates(self) -> usize {
        with_equations!(self, |E| E::JOINT_GATES)
    }

    /// Runs of joint gates, each with the slot from which the backward pass leaves the gradients of
    /// their recurrent sums. Those of all other sums are in the slot of their gate's own number.
    pub(crate) fn joint_runs(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let runs = if self == Self::Gru {
            [Some((0..2, 0)), Some((2..3, 3))]
        } else {
            [Some((0..self.joint_gates(), 0)), None]
        };
        runs.into_iter().flatten()
    }
}

pub const MAX_GATES: usize = 4;
pub const MAX_SLOTS: usize = 5;

/// One sum for each gate.
pub type Sums<S> = [Vector<S>; MAX_GATES];
/// What a token keeps for the backward pass, and then what that pass leaves.
pub type Slots<S> = [Vector<S>; MAX_SLOTS];

/// A state or its gradient. Only a cell with memory uses `c`.
#[derive(Clone, Copy)]
pub struct Carry<S: Simd> {
    pub h: Vector<S>,
    pub c: Vector<S>,
}

pub trait Equations {
    const GATES: usize;
    /// The first gates, which multiply the state itself and so share one product.
    const JOINT_GATES: usize = Self::GATES;
    const SLOTS: usize;
    const HAS_MEMORY: bool = false;
    /// Whether `h` reaches the next state other than through the recurrent product.
    const CARRIES_HIDDEN: bool = false;

    /// From `x = W_ih input + b_ih` and `r = W_hh h + b_hh` to the next state.
    fn forward<S: Simd>(simd: S, x: Sums<S>, r: Sums<S>, state: Carry<S>) -> (Carry<S>, Slots<S>);

    /// From the gradient `d` of the next state to those of the sums, and of the state with hidden
    /// part `h` that came in, leaving out what flows through the recurrent product.
    fn backward<S: Simd>(
        simd: S,
        saved: Slots<S>,
        h: Vector<S>,
        d: Carry<S>,
    ) -> (Carry<S>, Slots<S>);
}

/// The derivative of the logistic function, from its value.
#[inline(always)]
fn gate_slope<S: Simd>(y: Vector<S>) -> Vector<S> {
    (-y).mul_add(y, y)
}

/// The derivative of tanh, from its value.
#[inline(always)]
fn tanh_slope<S: Simd>(y: Vector<S>) -> Vector<S> {
    (-y).mul_add(y, 1.0)
}

pub struct Lstm;

impl Equations for Lstm {
    const GATES: usize = 4;
    const SLOTS: usize = 5;
    const HAS_MEMORY: bool = true;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, x: Sums<S>, r: Sums<S>, state: Carry<S>) -> (Carry<S>, Slots<S>) {
        let input = gate(simd, x[0] + r[0]);
        let forget = gate(simd, x[1] + r[1]);
        let candidate = tanh(simd, x[2] + r[2]);
        let output = gate(simd, x[3] + r[3]);
        let c = forget.mul_add(state.c, input * candidate);
        (Carry { h: output * tanh(simd, c), c }, [input, forget, candidate, output, state.c])
    }

    #[inline(always)]
    fn backward<S: Simd>(
        simd: S,
        saved: Slots<S>,
        _: Vector<S>,
        d: Carry<S>,
    ) -> (Carry<S>, Slots<S>) {
        let [input, forget, candidate, output, previous] = saved;
        let squashed = tanh(simd, forget.mul_add(previous, input * candidate));
        let dc = (d.h * output).mul_add(tanh_slope::<S>(squashed), d.c);
        let d_input = dc * candidate * gate_slope::<S>(input);
        let d_forget = dc * previous * gate_slope::<S>(forget);
        let d_candidate = dc * input * tanh_slope::<S>(candidate);
        let d_output = d.h * squashed * gate_slope::<S>(output);
        let zero = Vector::<S>::splat(simd, 0.0);
        (Carry { h: zero, c: dc * forget }, [d_input, d_forget, d_candidate, d_output, zero])
    }
}

pub struct Gru;

impl Equations for Gru {
    const GATES: usize = 3;
    const SLOTS: usize = 4;
    const CARRIES_HIDDEN: bool = true;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, x: Sums<S>, r: Sums<S>, state: Carry<S>) -> (Carry<S>, Slots<S>) {
        let reset = gate(simd, x[0] + r[0]);
        let update = gate(simd, x[1] + r[1]);
        let candidate = tanh(simd, reset.mul_add(r[2], x[2]));
        let h = update.mul_add(state.h - candidate, candidate);
        (Carry { h, ..state }, [reset, update, candidate, r[2], h])
    }

    #[inline(always)]
    fn backward<S: Simd>(_: S, saved: Slots<S>, h: Vector<S>, d: Carry<S>) -> (Carry<S>, Slots<S>) {
        let [reset, update, candidate, recurrent, unused] = saved;
        let d_candidate = (-update).mul_add(d.h, d.h) * tanh_slope::<S>(candidate);
        let d_reset = d_candidate * recurrent * gate_slope::<S>(reset);
        let d_update = d.h * (h - candidate) * gate_slope::<S>(update);
        (
            Carry { h: d.h * update, ..d },
            [d_reset, d_update, d_candidate, d_candidate * reset, unused],
        )
    }
}

pub struct GruResetFirst;

impl GruResetFirst {
    /// The state as the candidate's product sees it, given the reset gate's sum.
    #[inline(always)]
    pub fn reset<S: Simd>(simd: S, sum: Vector<S>, h: Vector<S>) -> Vector<S> {
        gate(simd, sum) * h
    }

    /// From the gradient `d` of [`Self::reset`]'s result to those of its two arguments.
    #[inline(always)]
    pub fn reset_backward<S: Simd>(
        _: S,
        reset: Vector<S>,
        h: Vector<S>,
        d: Vector<S>,
    ) -> (Vector<S>, Vector<S>) {
        (d * h * gate_slope::<S>(reset), d * reset)
    }
}

impl Equations for GruResetFirst {
    const GATES: usize = 3;
    const JOINT_GATES: usize = 2;
    const SLOTS: usize = 3;
    const CARRIES_HIDDEN: bool = true;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, x: Sums<S>, r: Sums<S>, state: Carry<S>) -> (Carry<S>, Slots<S>) {
        let (reset, update) = (gate(simd, x[0] + r[0]), gate(simd, x[1] + r[1]));
        let candidate = tanh(simd, x[2] + r[2]);
        let h = update.mul_add(state.h - candidate, candidate);
        (Carry { h, ..state }, [reset, update, candidate, h, h])
    }

    /// The reset gate stays in its slot for [`Self::reset_backward`].
    #[inline(always)]
    fn backward<S: Simd>(_: S, saved: Slots<S>, h: Vector<S>, d: Carry<S>) -> (Carry<S>, Slots<S>) {
        let [reset, update, candidate, unused, _] = saved;
        let d_candidate = (-update).mul_add(d.h, d.h) * tanh_slope::<S>(candidate);
        let d_update = d.h * (h - candidate) * gate_slope::<S>(update);
        (Carry { h: d.h * update, ..d }, [reset, d_update, d_candidate, unused, unused])
    }
}

pub struct Elman<const RELU: bool>;

impl<const RELU: bool> Equations for Elman<RELU> {
    const GATES: usize = 1;
    const SLOTS: usize = 1;

    #[inline(always)]
    fn forward<S: Simd>(simd: S, x: Sums<S>, r: Sums<S>, state: Carry<S>) -> (Carry<S>, Slots<S>) {
        let h = if RELU { relu(simd, x[0] + r[0]) } else { tanh(simd, x[0] + r[0]) };
        (Carry { h, ..state }, [h; MAX_SLOTS])
    }

    #[inline(always)]
    fn backward<S: Simd>(
        simd: S,
        [h, ..]: Slots<S>,
        _: Vector<S>,
        d: Carry<S>,
    ) -> (Carry<S>, Slots<S>) {
        let zero = Vector::<S>::splat(simd, 0.0);
        let d_sum = if RELU { h.simd_le(0.0).select(zero, d.h) } else { d.h * tanh_slope::<S>(h) };
        (Carry { h: zero, ..d }, [d_sum; MAX_SLOTS])
    }
}
