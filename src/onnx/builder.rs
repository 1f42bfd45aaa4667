//! A graph, put together node by node.

use super::proto::{
    Attribute, Axis, Graph, Kind, Model, Node, OperatorSet, Shape, StoredTensor, TensorKind, Value,
    element, holds,
};

/// The versions of ONNX 1.12, which have all that is needed.
const IR_VERSION: i64 = 8;
const OPERATOR_SET: i64 = 17;

/// The length of an axis.
#[derive(Clone, Copy)]
pub enum Length {
    Of(usize),
    /// Axes with the same name are equally long.
    Any(&'static str),
}

#[derive(Default)]
pub struct Builder(Graph);

impl Builder {
    pub fn input(&mut self, name: &str, element: i32, shape: &[Length]) {
        self.0.inputs.push(value(name, element, shape));
    }

    pub fn output(&mut self, name: &str, shape: &[Length]) {
        self.0.outputs.push(value(name, element::F32, shape));
    }

    pub fn constant_floats(&mut self, name: &str, shape: &[usize], floats: Vec<f32>) {
        self.0
            .initializers
            .push(StoredTensor { floats, ..empty_tensor(name, element::F32, shape) });
    }

    pub fn constant_ints(&mut self, name: &str, ints: &[i64]) {
        let empty = empty_tensor(name, element::I64, &[ints.len()]);
        self.0.initializers.push(StoredTensor { ints: ints.into(), ..empty });
    }

    pub fn node(
        &mut self,
        operator: &str,
        inputs: &[impl ToString],
        outputs: &[impl ToString],
        attributes: Vec<Attribute>,
    ) -> &mut Node {
        self.0.nodes.push(Node {
            inputs: inputs.iter().map(ToString::to_string).collect(),
            outputs: outputs.iter().map(ToString::to_string).collect(),
            name: String::new(),
            operator: operator.into(),
            attributes,
        });
        self.0.nodes.last_mut().expect("it was just added")
    }

    pub fn finish(self) -> Model {
        Model {
            ir_version: IR_VERSION,
            producer_name: "packrnn".into(),
            graph: Some(Graph { name: "rnn".into(), ..self.0 }),
            operator_sets: vec![OperatorSet { version: OPERATOR_SET }],
        }
    }
}

fn empty_tensor(name: &str, element: i32, shape: &[usize]) -> StoredTensor {
    let shape = shape.iter().map(|&length| length as i64).collect();
    StoredTensor { name: name.into(), element, shape, ..StoredTensor::default() }
}

fn value(name: &str, element: i32, shape: &[Length]) -> Value {
    let axes = shape.iter().map(|&length| match length {
        Length::Of(length) => Axis { length: Some(length as i64), name: None },
        Length::Any(name) => Axis { length: None, name: Some(name.into()) },
    });
    let tensor = TensorKind { element, shape: Some(Shape { axes: axes.collect() }) };
    Value { name: name.into(), kind: Some(Kind { tensor: Some(tensor) }) }
}

fn attribute(name: &str, holds: i32) -> Attribute {
    Attribute { name: name.into(), holds, ..Attribute::default() }
}

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute { int: Some(value), ..attribute(name, holds::INT) }
}

pub fn ints(name: &str, values: &[i64]) -> Attribute {
    Attribute { ints: values.into(), ..attribute(name, holds::INTS) }
}

pub fn string(name: &str, value: &str) -> Attribute {
    Attribute { string: Some(value.into()), ..attribute(name, holds::STRING) }
}

pub fn strings(name: &str, values: &[&str]) -> Attribute {
    let strings = values.iter().map(|&value| value.into()).collect();
    Attribute { strings, ..attribute(name, holds::STRINGS) }
}
