//! One recurrent node as one of our layers.

use ndarray::Array1;

use super::constants::constant;
use super::graph::Index;
use super::operator::{OPERATORS, Operator, input};
use super::origins::Origins;
use super::proto::{Attribute, Node};
use super::tensors::{Numbers, Reading};
use crate::{Result, Tensor, Weights};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Forward,
    Reverse,
    Bidirectional,
}

impl Direction {
    pub fn count(self) -> usize {
        if self == Self::Bidirectional { 2 } else { 1 }
    }
}

pub struct Layer<'a> {
    pub node: &'a Node,
    pub operator: &'static Operator,
    pub direction: Direction,
    pub inputs: usize,
    pub units: usize,
    /// ONNX's `W`, `R` and `B`, with their shapes checked.
    input_weights: Vec<f32>,
    recurrent_weights: Vec<f32>,
    pub biases: Option<Vec<f32>>,
}

impl<'a> Layer<'a> {
    pub fn read(index: &Index<'a>, node: &'a Node) -> Reading<Self> {
        let direction = match node.attribute("direction").map_or(&b"forward"[..], Attribute::string)
        {
            b"forward" => Direction::Forward,
            b"reverse" => Direction::Reverse,
            b"bidirectional" => Direction::Bidirectional,
            other => return Err(format!("its direction is {}", String::from_utf8_lossy(other))),
        };
        let operator = operator_of(node, direction)?;
        let stored = |place: usize, what: &str| {
            let name = node.input(place).ok_or_else(|| format!("it has no {what}"))?;
            constant(index, name).map_err(|reason| format!("its {what} cannot be read: {reason}"))
        };
        if node.attribute("clip").is_some() {
            return Err("packrnn has no clip".into());
        }
        if node.int("input_forget") != 0 {
            return Err("packrnn has no input_forget".into());
        }
        if node.input(input::PEEPHOLES).is_some()
            && stored(input::PEEPHOLES, "P")?.iter().any(|&weight| weight != 0.0)
        {
            return Err("packrnn has no peepholes".into());
        }

        let (input_weights, recurrent_weights) = (stored(input::W, "W")?, stored(input::R, "R")?);
        let [inputs, units] = [&input_weights, &recurrent_weights]
            .map(|weights| weights.shape().last().copied().unwrap_or(0));
        if inputs == 0 || units == 0 {
            return Err("its W or its R is empty".into());
        }
        if node.attribute("hidden_size").is_some_and(|size| size.int() != units as i64) {
            return Err(format!(
                "its hidden_size is {}, but its R has {units} units",
                node.int("hidden_size")
            ));
        }
        check_initial_state(index, node, units)?;

        let (count, sums) = (direction.count(), operator.gates.len() * units);
        let checked = |what: &str, values: Numbers, shape: &[usize]| {
            if values.shape() != shape {
                return Err(format!("its {what} is {:?}, not {shape:?}", values.shape()));
            }
            Ok(values.iter().map(|&value| value as f32).collect())
        };
        let biases =
            node.input(input::B).map(|_| checked("B", stored(input::B, "B")?, &[count, 2 * sums]));
        Ok(Self {
            node,
            operator,
            direction,
            inputs,
            units,
            input_weights: checked("W", input_weights, &[count, sums, inputs])?,
            recurrent_weights: checked("R", recurrent_weights, &[count, sums, units])?,
            biases: biases.transpose()?,
        })
    }

    /// Adds its parameters as those of layer `number`. With `needs_biases`, any that it lacks are zeros.
    pub fn add_to(&self, weights: &mut Weights, number: usize, needs_biases: bool) -> Result<()> {
        let sums = self.operator.gates.len() * self.units;
        let zeros = needs_biases.then(|| vec![0.0; self.direction.count() * 2 * sums]);
        for (direction, suffix) in ["", "_reverse"][..self.direction.count()].iter().enumerate() {
            let mut add = |name: &str, all: &[f32], part: usize, shape: &[usize]| {
                let len = shape.iter().product::<usize>();
                let values = Array1::from(self.operator.in_our_order(&all[part * len..][..len]));
                let tensor = Tensor::from(values).reshape(shape)?;
                weights.insert(format!("{name}_l{number}{suffix}"), tensor);
                Result::<()>::Ok(())
            };
            add("weight_ih", &self.input_weights, direction, &[sums, self.inputs])?;
            add("weight_hh", &self.recurrent_weights, direction, &[sums, self.units])?;
            if let Some(biases) = self.biases.as_ref().or(zeros.as_ref()) {
                add("bias_ih", biases, 2 * direction, &[sums])?;
                add("bias_hh", biases, 2 * direction + 1, &[sums])?;
            }
        }
        Ok(())
    }
}

fn operator_of(node: &Node, direction: Direction) -> Reading<&'static Operator> {
    let given = node.attribute("activations").map_or(&[][..], |list| &list.strings);
    let given = Vec::from_iter(given.iter().map(|name| String::from_utf8_lossy(name)));
    let has_activations = |operator: &Operator| {
        let own = operator.activations.repeat(direction.count());
        // An `RNN` of one direction may list two, as the operator's default does.
        let used =
            if operator.name == "RNN" { &given[..given.len().min(own.len())] } else { &given };
        given.is_empty()
            || used.len() == own.len()
                && used.iter().zip(own).all(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    let mut named = OPERATORS.iter().filter(|operator| operator.name == node.operator).peekable();
    if named.peek().is_none() {
        return Err(format!("it is a {}, and not an LSTM, GRU or RNN in floats", node.operator));
    }
    let linear_before_reset = node.operator == "GRU" && node.int("linear_before_reset") != 0;
    named
        .find(|operator| {
            operator.linear_before_reset == linear_before_reset && has_activations(operator)
        })
        .ok_or_else(|| {
            format!("packrnn has no such cell with the activations {}", given.join(", "))
        })
}

/// A state that the graph is given, or computes, is the caller's to pass.
fn check_initial_state<'a>(index: &Index<'a>, node: &'a Node, units: usize) -> Reading<()> {
    for (place, what) in [(input::INITIAL_H, "initial_h"), (input::INITIAL_C, "initial_c")] {
        let Some(name) = node.input(place) else { continue };
        if let Some(width) = index.stated_width(name).filter(|&width| width != units as i64) {
            return Err(format!(
                "its {what} is {width} wide, but it has {units} units; PyTorch writes such a node for an \
                 LSTM with proj_size, which ONNX cannot express"
            ));
        }
        if Origins::of(index, name).is_learnt(index)? {
            return Err(format!(
                "its {what} is stored and is not zeros, and an Rnn keeps no initial state; \
                 export the model with its state as an input"
            ));
        }
    }
    Ok(())
}
