//! Every cell in plain f64, one sequence and one token at a time. The gradients come from
//! differentiating the forward equations, so they owe nothing to the kernels' formulas.

use std::collections::BTreeMap;

use super::graph::{Graph, Vector};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Lstm,
    ProjectedLstm,
    Gru,
    GruResetFirst,
    Tanh,
    Relu,
    LayerNormLstm,
    LayerNormGru,
}

/// Rows of floats.
pub type Rows = Vec<Vec<f32>>;

/// One direction's inputs. A state has a row for each sequence, and the rest one for each token.
pub struct Problem {
    pub kind: Kind,
    pub units: usize,
    /// Each sequence's tokens, in the order in which they are read.
    pub sequences: Vec<Vec<usize>>,
    /// By PyTorch's names. The biases may be missing.
    pub parameters: BTreeMap<&'static str, Vec<f32>>,
    pub input: Rows,
    pub hidden: Rows,
    /// This and the other `cell` matrices have no columns unless the cell is an LSTM.
    pub cell: Rows,
    pub state_mask: Option<Rows>,
    pub kept_hidden: Option<Rows>,
    pub kept_cell: Option<Rows>,
    pub d_output: Option<Rows>,
    pub d_cells: Option<Rows>,
    pub d_hidden: Rows,
    pub d_cell: Rows,
}

/// Results by name, each in row-major order.
pub type Results = BTreeMap<String, Vec<f64>>;

fn sigmoid(x: Vector) -> Vector {
    x.map(|x| (1.0 / (1.0 + (-x).exp()), 0.25 / (x / 2.0).cosh().powi(2)))
}

fn tanh(x: Vector) -> Vector {
    x.map(|x| (x.tanh(), x.cosh().powi(-2)))
}

/// `kept` of `old`, and the rest of `new`.
fn mix<'g>(kept: Vector<'g>, old: Vector<'g>, new: Vector<'g>) -> Vector<'g> {
    kept * old + kept.map(|kept| (1.0 - kept, -1.0)) * new
}

struct Cell<'g> {
    kind: Kind,
    units: usize,
    parameters: BTreeMap<&'static str, Vector<'g>>,
}

impl<'g> Cell<'g> {
    /// `part` is how the parameters' names end, such as `ih`.
    fn affine(&self, part: &str, x: Vector<'g>) -> Vector<'g> {
        self.shifted(part, self.parameters[&*format!("weight_{part}")].times(x))
    }

    /// `x` through the norm and the bias of this part, if the cell has them.
    fn shifted(&self, part: &str, mut x: Vector<'g>) -> Vector<'g> {
        if let Some(&gain) = self.parameters.get(&*format!("gain_{part}")) {
            let centred = x + x.mean().map(|mean| (-mean, -1.0));
            let inverse_root = |x: f64| ((x + 1e-5).powf(-0.5), -0.5 * (x + 1e-5).powf(-1.5));
            x = gain * centred * (centred * centred).mean().map(inverse_root);
        }
        self.parameters.get(&*format!("bias_{part}")).map_or(x, |&bias| x + bias)
    }

    /// The next hidden and cell states. `dropped` is `h` as the recurrent products see it.
    fn step(
        &self,
        x: Vector<'g>,
        h: Vector<'g>,
        dropped: Vector<'g>,
        c: Vector<'g>,
    ) -> (Vector<'g>, Vector<'g>) {
        let gate = |all: Vector<'g>, n: usize| all.part(n * self.units..(n + 1) * self.units);
        let from_input = self.affine("ih", x);
        let from_state = self.affine("hh", dropped);
        let sum = |n| gate(from_input, n) + gate(from_state, n);
        match self.kind {
            Kind::Lstm | Kind::ProjectedLstm | Kind::LayerNormLstm => {
                let c = sigmoid(sum(1)) * c + sigmoid(sum(0)) * tanh(sum(2));
                let h = sigmoid(sum(3)) * tanh(self.shifted("cell", c));
                (self.parameters.get("weight_hr").map_or(h, |weight| weight.times(h)), c)
            }
            Kind::Gru | Kind::LayerNormGru => {
                let candidate = tanh(gate(from_input, 2) + sigmoid(sum(0)) * gate(from_state, 2));
                (mix(sigmoid(sum(1)), h, candidate), c)
            }
            Kind::GruResetFirst => {
                let from_reset = self.affine("hh", sigmoid(sum(0)) * dropped);
                (mix(sigmoid(sum(1)), h, tanh(gate(from_input, 2) + gate(from_reset, 2))), c)
            }
            Kind::Tanh => (tanh(sum(0)), c),
            Kind::Relu => (sum(0).map(|x| (x.max(0.0), f64::from(x > 0.0))), c),
        }
    }
}

pub fn solve(problem: &Problem) -> Results {
    let graph = Graph::default();
    let vectors = |rows: &Rows| Vec::from_iter(rows.iter().map(|row| graph.vector(row)));
    let row_of =
        |rows: &Option<Rows>, row: usize| rows.as_ref().map(|rows| graph.vector(&rows[row]));
    let parameters =
        problem.parameters.iter().map(|(&name, own)| (name, graph.vector(own))).collect();
    let cell = Cell { kind: problem.kind, units: problem.units, parameters };
    let input = vectors(&problem.input);
    let (first_hidden, first_cell) = (vectors(&problem.hidden), vectors(&problem.cell));

    let (mut last_hidden, mut last_cell) = (Vec::new(), Vec::new());
    let (mut outputs, mut cells) = (BTreeMap::new(), BTreeMap::new());
    for (sequence, tokens) in problem.sequences.iter().enumerate() {
        let (mut h, mut c) = (first_hidden[sequence], first_cell[sequence]);
        for &token in tokens {
            let dropped = row_of(&problem.state_mask, sequence).map_or(h, |mask| mask * h);
            let (new_h, new_c) = cell.step(input[token], h, dropped, c);
            h = row_of(&problem.kept_hidden, token).map_or(new_h, |kept| mix(kept, h, new_h));
            c = row_of(&problem.kept_cell, token).map_or(new_c, |kept| mix(kept, c, new_c));
            if let Some(d_output) = &problem.d_output {
                h.add_gradient(&d_output[token]);
            }
            if let Some(d_cells) = &problem.d_cells {
                c.add_gradient(&d_cells[token]);
            }
            outputs.insert(token, h);
            cells.insert(token, c);
        }
        h.add_gradient(&problem.d_hidden[sequence]);
        c.add_gradient(&problem.d_cell[sequence]);
        last_hidden.push(h);
        last_cell.push(c);
    }
    graph.backward();

    let values = |rows: Vec<Vector>| rows.into_iter().flat_map(Vector::value).collect();
    let gradients = |rows: Vec<Vector>| rows.into_iter().flat_map(Vector::gradient).collect();
    let mut results = Results::from([
        ("output".into(), values(outputs.into_values().collect())),
        ("cells".into(), values(cells.into_values().collect())),
        ("hidden".into(), values(last_hidden)),
        ("cell".into(), values(last_cell)),
        ("d_input".into(), gradients(input)),
        ("d_hidden".into(), gradients(first_hidden)),
        ("d_cell".into(), gradients(first_cell)),
    ]);
    for (name, parameter) in cell.parameters {
        results.insert(format!("d_{name}"), parameter.gradient());
    }
    results
}
