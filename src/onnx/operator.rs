//! How our cells map to ONNX's operators.

use crate::Cell;

/// The places of a recurrent node's inputs.
pub mod input {
    pub const X: usize = 0;
    pub const W: usize = 1;
    pub const R: usize = 2;
    pub const B: usize = 3;
    pub const INITIAL_H: usize = 5;
    pub const INITIAL_C: usize = 6;
    pub const PEEPHOLES: usize = 7;
}

pub struct Operator {
    pub cell: Cell,
    pub name: &'static str,
    /// Those of one direction.
    pub activations: &'static [&'static str],
    pub linear_before_reset: bool,
    /// For each of ONNX's gates, which of ours it is.
    pub gates: &'static [usize],
}

/// The first with each name has that operator's default activations.
pub const OPERATORS: [Operator; 5] = [
    Operator {
        cell: Cell::Lstm,
        name: "LSTM",
        activations: &["Sigmoid", "Tanh", "Tanh"],
        linear_before_reset: false,
        gates: &[0, 3, 1, 2],
    },
    GRU,
    Operator { cell: Cell::GruResetFirst, linear_before_reset: false, ..GRU },
    RNN,
    Operator { cell: Cell::RnnRelu, activations: &["Relu"], ..RNN },
];

const GRU: Operator = Operator {
    cell: Cell::Gru,
    name: "GRU",
    activations: &["Sigmoid", "Tanh"],
    linear_before_reset: true,
    gates: &[1, 0, 2],
};

const RNN: Operator = Operator {
    cell: Cell::RnnTanh,
    name: "RNN",
    activations: &["Tanh"],
    linear_before_reset: false,
    gates: &[0],
};

impl Operator {
    /// A weight or a bias with its gates in ONNX's order.
    pub fn in_onnx_order(&self, ours: &[f32]) -> Vec<f32> {
        let len = ours.len() / self.gates.len();
        self.gates.iter().flat_map(|gate| &ours[gate * len..][..len]).copied().collect()
    }

    /// The reverse.
    pub fn in_our_order(&self, theirs: &[f32]) -> Vec<f32> {
        let (len, mut ours) = (theirs.len() / self.gates.len(), vec![0.0; theirs.len()]);
        for (gate, values) in self.gates.iter().zip(theirs.chunks(len)) {
            ours[gate * len..][..len].copy_from_slice(values);
        }
        ours
    }
}
