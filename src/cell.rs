//! The recurrent cells, declared as data.
//!
//! The time loop, the layer, initialisation and the parameters' names read a cell's [`Declaration`],
//! and never ask which cell it is. A backend supplies only the code for each of the [`Equations`].
//!
//! H counts a layer's hidden units, P is the width of its output, I that of its input, and G counts
//! its gates.

use std::ops::Range;

use serde::{Deserialize, Serialize};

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
    /// The LSTM with layer normalisation (Ba et al. 2016), in the form that Haste has. Its gates' sums are
    /// `norm(weight_ih x) * gain_ih + bias_ih + norm(weight_hh h) * gain_hh + bias_hh`, where a norm spans
    /// all four gates. Its output is `o * tanh(norm(c) * gain_cell + bias_cell)`.
    LayerNormLstm,
    /// PyTorch's GRU, with both of its products normalised as in [`Self::LayerNormLstm`].
    LayerNormGru,
}

impl Cell {
    pub(crate) fn declaration(self) -> &'static Declaration {
        match self {
            Self::Lstm => const { LSTM.checked() },
            Self::Gru => const { GRU.checked() },
            Self::GruResetFirst => const { GRU_RESET_FIRST.checked() },
            Self::RnnTanh => const { RNN_TANH.checked() },
            Self::RnnRelu => const { RNN_RELU.checked() },
            Self::LayerNormLstm => const { LAYER_NORM_LSTM.checked() },
            Self::LayerNormGru => const { LAYER_NORM_GRU.checked() },
        }
    }
}

/// All that is known of a cell outside its equations.
///
/// Each token has some *slots* of H floats. Before the time loop, slot `g` gets gate `g` of the
/// input's projection, `weight_ih * x + bias_ih`. The forward equations overwrite the slots with what
/// they save. The backward equations overwrite them with gradients: that of gate `g` of the input's
/// projection goes to slot `g`, and the others go where the phases and the parameters say.
///
/// A slot that holds a phase's operand is never overwritten, since that weight's gradient needs it.
/// Add a slot for each further value that the backward pass needs, or that one phase's backward
/// equations hand to an earlier phase's.
#[derive(Debug)]
pub struct Declaration {
    pub gates: usize,
    /// Whether the state has a second part, H wide, beside the hidden one.
    pub has_cell_state: bool,
    /// Whether the equations read the old hidden state, and not only its products. It is a hint for
    /// prefetching.
    pub reads_hidden: bool,
    /// The parameters. The first four must be [`WEIGHT_IH`], [`WEIGHT_HH`], [`BIAS_IH`] and [`BIAS_HH`].
    /// The time loop adds those two biases to its products, unless they are [`Kind::Absent`].
    pub parameters: &'static [Parameter],
    /// How many slots a token has in training.
    pub slots: usize,
    /// What one step does, in order. The last phase's result is the new hidden state.
    pub phases: &'static [Phase],
    /// The gate that keeps the old state, whose bias the option `forget_bias` sets. It is `None` unless
    /// a larger bias in some gate keeps more of the old state.
    pub forget_gate: Option<usize>,
    /// The same cell with its output projected to P floats, if it allows that.
    pub projected: Option<&'static Declaration>,
}

/// A matrix product, and then some equations on its sums.
#[derive(Debug)]
pub struct Phase {
    pub operand: Operand,
    /// The product's weight and bias, as indices into [`Declaration::parameters`].
    pub weight: usize,
    pub bias: Option<usize>,
    /// The gates that the product computes. A weight has the rows of one gate after another.
    pub gates: Range<usize>,
    /// The rows of each gate, and so the columns of the phase's result: H or P.
    pub width: Size,
    /// For each of `gates`, the slot in which the backward equations leave its sums' gradient.
    pub gradient_slots: &'static [usize],
    pub equations: Equations,
    pub reach: Reach,
}

/// What a phase multiplies by its weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// The hidden state, after any state dropout. The first phase must take this, and later ones must not.
    State,
    /// The result of the phase before, which the time loop puts in this slot.
    Slot(usize),
}

/// What a phase computes from its product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Equations {
    Lstm,
    Gru,
    ResetState,
    ResetFirstCandidate,
    Tanh,
    Relu,
    /// The product's sums are the result.
    Identity,
    LayerNormLstm,
    LayerNormGru,
}

/// Which sums the equations read for one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Those of that unit alone, so threads can divide a row between them.
    Unit,
    /// The whole row, as in layer norm.
    Row,
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// PyTorch's name, without the layer's number.
    pub name: &'static str,
    pub shape: &'static [Size],
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Weight,
    /// A network without biases lacks it.
    Bias,
    /// A vector that the equations read, and that starts at `initial`, or else is drawn as a bias is.
    /// The backward equations leave each token's term of its gradient in the slots from `gradient_slot`.
    Vector {
        initial: Option<f32>,
        gradient_slot: usize,
    },
    /// The cell has no parameter of this number.
    Absent,
}

/// The length of an axis, in terms of a layer's sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// I.
    Inputs,
    /// H.
    Units,
    /// P.
    Outputs,
    /// G·H.
    AllGates,
}

pub const WEIGHT_IH: usize = 0;
pub const WEIGHT_HH: usize = 1;
pub const BIAS_IH: usize = 2;
pub const BIAS_HH: usize = 3;
pub const WEIGHT_HR: usize = 4;

// Those of the layer-norm cells. A shift is a bias that is added after a norm.
pub const SHIFT_IH: usize = 4;
pub const SHIFT_HH: usize = 5;
pub const GAIN_IH: usize = 6;
pub const GAIN_HH: usize = 7;
pub const GAIN_CELL: usize = 8;
pub const SHIFT_CELL: usize = 9;

/// The most parameters and phases of a cell. With such limits a step needs no allocation.
pub const MAX_PARAMETERS: usize = 10;
pub const MAX_PHASES: usize = 4;

const COMMON: [Parameter; 4] = [
    Parameter { name: "weight_ih", shape: &[Size::AllGates, Size::Inputs], kind: Kind::Weight },
    Parameter { name: "weight_hh", shape: &[Size::AllGates, Size::Outputs], kind: Kind::Weight },
    Parameter { name: "bias_ih", shape: &[Size::AllGates], kind: Kind::Bias },
    Parameter { name: "bias_hh", shape: &[Size::AllGates], kind: Kind::Bias },
];

/// A phase that multiplies the state by the first gates of `weight_hh`.
const fn from_state(gradient_slots: &'static [usize], equations: Equations) -> Phase {
    Phase {
        operand: Operand::State,
        weight: WEIGHT_HH,
        bias: Some(BIAS_HH),
        gates: 0..gradient_slots.len(),
        width: Size::Units,
        gradient_slots,
        equations,
        reach: Reach::Unit,
    }
}

const LSTM: Declaration = Declaration {
    gates: 4,
    has_cell_state: true,
    reads_hidden: false,
    parameters: &COMMON,
    slots: 5,
    phases: &[from_state(&[0, 1, 2, 3], Equations::Lstm)],
    forget_gate: Some(1),
    projected: Some(&PROJECTED_LSTM),
};

const PROJECTED_LSTM: Declaration = Declaration {
    gates: 4,
    has_cell_state: true,
    reads_hidden: false,
    parameters: &[
        COMMON[WEIGHT_IH],
        COMMON[WEIGHT_HH],
        COMMON[BIAS_IH],
        COMMON[BIAS_HH],
        Parameter { name: "weight_hr", shape: &[Size::Outputs, Size::Units], kind: Kind::Weight },
    ],
    slots: 7,
    phases: &[
        from_state(&[0, 1, 2, 3], Equations::Lstm),
        Phase {
            operand: Operand::Slot(5),
            weight: WEIGHT_HR,
            bias: None,
            gates: 0..1,
            width: Size::Outputs,
            gradient_slots: &[6],
            equations: Equations::Identity,
            reach: Reach::Unit,
        },
    ],
    forget_gate: Some(1),
    projected: None,
};

/// The reset gate scales the candidate's recurrent sum but not its input's, so those two have
/// different gradients.
const GRU: Declaration = Declaration {
    gates: 3,
    has_cell_state: false,
    reads_hidden: true,
    parameters: &COMMON,
    slots: 4,
    phases: &[from_state(&[0, 1, 3], Equations::Gru)],
    forget_gate: Some(1),
    projected: None,
};

const GRU_RESET_FIRST: Declaration = Declaration {
    phases: &[
        from_state(&[0, 1], Equations::ResetState),
        Phase {
            operand: Operand::Slot(3),
            gates: 2..3,
            ..from_state(&[2], Equations::ResetFirstCandidate)
        },
    ],
    ..GRU
};

const RNN_TANH: Declaration = Declaration {
    gates: 1,
    has_cell_state: false,
    reads_hidden: false,
    parameters: &COMMON,
    slots: 1,
    phases: &[from_state(&[0], Equations::Tanh)],
    forget_gate: None,
    projected: None,
};

const RNN_RELU: Declaration =
    Declaration { phases: &[from_state(&[0], Equations::Relu)], ..RNN_TANH };

/// A gain, which starts at one.
const fn gain(name: &'static str, shape: &'static [Size], gradient_slot: usize) -> Parameter {
    Parameter { name, shape, kind: Kind::Vector { initial: Some(1.0), gradient_slot } }
}

/// A bias that the equations add after a norm. If it started at zero, zeros as input would keep the state
/// at zero, and each norm of that would multiply the gradient by 316 at every step.
const fn shift(name: &'static str, shape: &'static [Size], gradient_slot: usize) -> Parameter {
    Parameter { name, shape, kind: Kind::Vector { initial: None, gradient_slot } }
}

const ABSENT: Parameter = Parameter { name: "", shape: &[], kind: Kind::Absent };

/// `cpu/recurrence/cells/layer_norm_lstm.rs` has a table of its slots. Both biases are added to the same
/// sums, and so have the same gradient.
const LAYER_NORM_LSTM: Declaration = Declaration {
    parameters: &[
        COMMON[WEIGHT_IH],
        COMMON[WEIGHT_HH],
        ABSENT,
        ABSENT,
        shift("bias_ih", &[Size::AllGates], 16),
        shift("bias_hh", &[Size::AllGates], 16),
        gain("gain_ih", &[Size::AllGates], 8),
        gain("gain_hh", &[Size::AllGates], 12),
        gain("gain_cell", &[Size::Units], 20),
        shift("bias_cell", &[Size::Units], 21),
    ],
    slots: 22,
    phases: &[Phase {
        bias: None,
        reach: Reach::Row,
        ..from_state(&[4, 5, 6, 7], Equations::LayerNormLstm)
    }],
    projected: None,
    ..LSTM
};

/// `cpu/recurrence/cells/layer_norm_gru.rs` has a table of its slots.
const LAYER_NORM_GRU: Declaration = Declaration {
    parameters: &[
        COMMON[WEIGHT_IH],
        COMMON[WEIGHT_HH],
        ABSENT,
        ABSENT,
        shift("bias_ih", &[Size::AllGates], 12),
        shift("bias_hh", &[Size::AllGates], 15),
        gain("gain_ih", &[Size::AllGates], 6),
        gain("gain_hh", &[Size::AllGates], 9),
    ],
    slots: 18,
    phases: &[Phase {
        bias: None,
        reach: Reach::Row,
        ..from_state(&[3, 4, 5], Equations::LayerNormGru)
    }],
    ..GRU
};

impl Declaration {
    /// Fails to compile if the declaration breaks a rule on which the time loop's safety rests.
    pub const fn checked(&'static self) -> &'static Self {
        assert!(self.gates <= self.slots && self.slots < 64, "a cell has from `gates` to 63 slots");
        assert!(self.parameters.len() <= MAX_PARAMETERS && self.phases.len() <= MAX_PHASES);
        let mut operand_slots = 0u64;
        let mut index = 0;
        while index < self.phases.len() {
            let phase = &self.phases[index];
            assert!(matches!(phase.width, Size::Units | Size::Outputs), "a phase is H or P wide");
            assert!(phase.gradient_slots.len() == phase.gates.end - phase.gates.start);
            match phase.operand {
                Operand::State => assert!(index == 0, "only the first phase takes the state"),
                Operand::Slot(slot) => {
                    assert!(index > 0, "the first phase takes the state");
                    let is_free = slot < self.slots && operand_slots & (1 << slot) == 0;
                    assert!(is_free, "each operand needs a slot of its own");
                    operand_slots |= 1 << slot;
                }
            }
            index += 1;
        }
        if let Some(projected) = self.projected {
            projected.checked();
        }
        self
    }

    /// A bit for each slot that a phase's backward equations may write to. That leaves out the
    /// operands, and the next phase's gradients, which other threads may still be multiplying.
    pub fn writable_slots(&self, phase: usize) -> u64 {
        let mut bits = (1 << self.slots) - 1;
        for slot in self.phases.iter().filter_map(|phase| phase.operand.slot()) {
            bits &= !(1 << slot);
        }
        for slot in self.phases.get(phase + 1).map_or(&[][..], |next| next.gradient_slots) {
            bits &= !(1 << slot);
        }
        bits
    }

    /// The number of the parameter with this name.
    pub fn parameter_named(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|own| own.name == name && own.kind != Kind::Absent)
    }

    /// How many slots a token has in inference: those of the gates and of the phases' operands.
    pub fn inference_slots(&self) -> usize {
        let operands = self.phases.iter().filter_map(|phase| phase.operand.slot());
        operands.map(|slot| slot + 1).fold(self.gates, usize::max)
    }
}

impl Operand {
    pub fn slot(self) -> Option<usize> {
        match self {
            Self::State => None,
            Self::Slot(slot) => Some(slot),
        }
    }
}

/// Gates of one phase whose gradients lie in consecutive slots, so that one product takes them all.
pub struct GateRun {
    pub gates: Range<usize>,
    pub first_slot: usize,
}

impl Phase {
    pub fn runs(&self) -> impl Iterator<Item = GateRun> {
        let mut next_gate = self.gates.start;
        self.gradient_slots.chunk_by(|slot, next| slot + 1 == *next).map(move |slots| {
            let gates = next_gate..next_gate + slots.len();
            next_gate = gates.end;
            GateRun { gates, first_slot: slots[0] }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "each operand needs a slot of its own"]
    fn two_phases_cannot_take_one_slot() {
        const SECOND: Phase =
            Phase { operand: Operand::Slot(3), ..from_state(&[2], Equations::Identity) };
        const FIRST: Phase = from_state(&[0, 1], Equations::ResetState);
        static BAD: Declaration = Declaration { phases: &[FIRST, SECOND, SECOND], ..GRU };
        BAD.checked();
    }

    #[test]
    fn backward_equations_cannot_overwrite_what_a_product_still_needs() {
        assert_eq!([0, 1].map(|phase| GRU_RESET_FIRST.writable_slots(phase)), [0b0011, 0b0111]);
    }
}
