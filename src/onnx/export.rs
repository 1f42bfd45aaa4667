//! A network as a graph.

use std::path::Path;

use prost::Message;

use super::builder::{Builder, Length, int, ints, string, strings};
use super::operator::{OPERATORS, Operator};
use super::proto::Attribute;
use super::proto::element::{BOOL, F32, I32};
use crate::cell::{BIAS_HH, BIAS_IH, WEIGHT_HH, WEIGHT_IH};
use crate::error::ensure;
use crate::{Error, Module, Result, Rnn, Weights, files};

/// The most bytes that protobuf's readers take.
const MOST_BYTES: usize = i32::MAX as usize;
const TIME: Length = Length::Any("T");
const BATCH: Length = Length::Any("B");

/// Writes a graph that runs `rnn` in f32 from a state of zeros, with dropout off. It replaces any
/// earlier file all at once.
///
/// | Name | Shape | Meaning |
/// | --- | --- | --- |
/// | `input` | `[T, B, I]` | The padded batch |
/// | `sequence_lens` | `[B]`, int32 | The lengths, in any order |
/// | `output` | `[T, B, D·H]` | The top layer's output, padded with zeros |
/// | `h_n_l0`, `c_n_l0`, and so on | `[D, B, H]` | Each layer's final state. Only an LSTM has `c` |
///
/// # Errors
/// If the network has what ONNX lacks: a projection, zoneout or `keep_cells`. Also if its weights are
/// [kept only in int8](Rnn::for_inference) or take over 2 GiB, or if the disk refuses.
pub fn write(rnn: &Rnn, path: impl AsRef<Path>) -> Result<()> {
    write_graph(rnn, path.as_ref(), false)
}

/// As [`write()`], with more inputs for each layer's initial state: `h_0_l0`, `c_0_l0`, and so on. A
/// sequence of length 0 keeps its state.
pub fn write_with_state(rnn: &Rnn, path: impl AsRef<Path>) -> Result<()> {
    write_graph(rnn, path.as_ref(), true)
}

fn write_graph(rnn: &Rnn, path: &Path, takes_state: bool) -> Result<()> {
    let config = rnn.config();
    let lacked = [
        ("proj_size", config.proj_size.is_some()),
        ("zoneout", config.zoneout.hidden > 0.0),
        ("cell_zoneout", config.zoneout.cell > 0.0),
        ("keep_cells", config.keep_cells),
    ];
    if let Some((option, _)) = lacked.into_iter().find(|&(_, is_used)| is_used) {
        return Err(Error::invalid(
            "onnx",
            "a network that its operators can express",
            format_args!("one with {option}"),
        ));
    }
    let operator = OPERATORS.iter().find(|operator| operator.cell == config.cell);
    let operator = operator.ok_or_else(|| {
        Error::invalid("onnx", "an LSTM, GRU or RNN", format_args!("{:?}", config.cell))
    })?;

    let mut export =
        Export { rnn, weights: rnn.weights(), operator, takes_state, graph: Builder::default() };
    export.graph.input("input", F32, &[TIME, BATCH, Length::Of(config.input_size)]);
    export.graph.input("sequence_lens", I32, &[BATCH]);
    export.graph.output("output", &[TIME, BATCH, Length::Of(config.output_size())]);
    if takes_state {
        export.add_has_steps();
    }
    for layer in 0..config.layers() {
        export.add_layer(layer)?;
    }
    let model = export.graph.finish();
    let len = model.encoded_len();
    ensure(len <= MOST_BYTES, "onnx", format_args!("at most {MOST_BYTES} bytes"), len)?;
    files::write_atomically(path, |file| file.write_all(&model.encode_to_vec()))
}

struct Export<'a> {
    rnn: &'a Rnn,
    weights: Weights,
    operator: &'static Operator,
    takes_state: bool,
    graph: Builder,
}

impl Export<'_> {
    /// `has_steps` is `[B, 1]`, and is false for a sequence of length 0.
    fn add_has_steps(&mut self) {
        self.graph.constant_ints("last_axis", &[1]);
        self.graph.node("Unsqueeze", &["sequence_lens", "last_axis"], &["lengths"], vec![]);
        self.graph.node("Cast", &["lengths"], &["has_steps"], vec![int("to", BOOL.into())]);
    }

    fn add_layer(&mut self, layer: usize) -> Result<()> {
        let config = self.rnn.config();
        let (directions, units) = (config.directions(), config.units(layer));
        let sums = self.operator.gates.len() * units;
        let mut inputs = vec![
            if layer == 0 { "input".into() } else { format!("output_l{}", layer - 1) },
            self.add_stacked("W", &[WEIGHT_IH], layer, &[directions, sums, config.inputs(layer)])?,
            self.add_stacked("R", &[WEIGHT_HH], layer, &[directions, sums, units])?,
            if config.bias {
                self.add_stacked("B", &[BIAS_IH, BIAS_HH], layer, &[directions, 2 * sums])?
            } else {
                String::new()
            },
            "sequence_lens".into(),
        ];
        let steps = format!("Y_l{layer}");
        let mut outputs = vec![steps.clone()];

        let parts = if config.cell.declaration().has_cell_state { &["h", "c"][..] } else { &["h"] };
        let state_shape = [Length::Of(directions), BATCH, Length::Of(units)];
        let names = |part: &str| ["0", "last", "n"].map(|when| format!("{part}_{when}_l{layer}"));
        for [initial, last, result] in parts.iter().map(|part| names(part)) {
            self.graph.output(&result, &state_shape);
            if self.takes_state {
                self.graph.input(&initial, F32, &state_shape);
                inputs.push(initial);
            }
            outputs.push(if self.takes_state { last } else { result });
        }
        let attributes = self.attributes(units);
        self.graph.node(self.operator.name, &inputs, &outputs, attributes).name =
            format!("layer{layer}");
        // ONNX Runtime gives zeros as the state of an empty sequence.
        for [initial, last, result] in
            parts.iter().filter(|_| self.takes_state).map(|part| names(part))
        {
            self.graph.node("Where", &["has_steps", &last, &initial], &[result], vec![]);
        }

        // From `[T, D, B, H]` to `[T, B, D·H]`.
        let (turned, shape) = (format!("turned_l{layer}"), format!("shape_l{layer}"));
        let output =
            if layer + 1 == config.layers() { "output".into() } else { format!("output_l{layer}") };
        self.graph.node("Transpose", &[steps], &[&turned], vec![ints("perm", &[0, 2, 1, 3])]);
        self.graph.constant_ints(&shape, &[0, 0, (directions * units) as i64]);
        self.graph.node("Reshape", &[turned, shape], &[output], vec![]);
        Ok(())
    }

    fn attributes(&self, units: usize) -> Vec<Attribute> {
        let config = self.rnn.config();
        let direction = match (config.bidirectional, config.reverse) {
            (true, _) => "bidirectional",
            (false, true) => "reverse",
            (false, false) => "forward",
        };
        let mut attributes = vec![int("hidden_size", units as i64), string("direction", direction)];
        // The other operators' defaults are ours.
        if self.operator.name == "RNN" {
            attributes.push(strings(
                "activations",
                &self.operator.activations.repeat(config.directions()),
            ));
        }
        if self.operator.linear_before_reset {
            attributes.push(int("linear_before_reset", 1));
        }
        attributes
    }

    /// Stores each direction's `parameters` one after the other, and returns the tensor's name.
    fn add_stacked(
        &mut self,
        letter: &str,
        parameters: &[usize],
        layer: usize,
        shape: &[usize],
    ) -> Result<String> {
        let (config, mut values) = (self.rnn.config(), Vec::new());
        for direction in layer * config.directions()..(layer + 1) * config.directions() {
            for &parameter in parameters {
                let own = self.weights.get(&config.parameter_name(direction, parameter));
                values
                    .extend(self.operator.in_onnx_order(own.expect("the layer has it").values()?));
            }
        }
        let name = format!("{letter}_l{layer}");
        self.graph.constant_floats(&name, shape, values);
        Ok(name)
    }
}
