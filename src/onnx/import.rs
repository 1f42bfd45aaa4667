//! A network from the recurrent nodes of a file.

use std::path::Path;

use prost::Message;

use super::chain::check_link;
use super::graph::Index;
use super::layer::{Direction, Layer};
use super::operator::OPERATORS;
use super::proto::{Graph, Model, Node};
use super::tensors::Reading;
use crate::rnn::RnnConfig;
use crate::{Error, Result, Rnn, Weights};

/// The names of a file's `LSTM`, `GRU` and `RNN` nodes, in its order. A node without a name goes by
/// that of its output.
///
/// # Errors
/// If the file is missing or broken.
pub fn layer_names(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let graph = read_graph(path.as_ref())?;
    Ok(recurrent_nodes(&Index::new(&graph, Path::new("")))
        .map(|node| node.label().into())
        .collect())
}

/// The nodes with these names as one network, from the bottom layer up. With no names it takes all of
/// [`layer_names`]. Each node must feed the next, and all must have one cell and one direction.
///
/// The lengths, and any initial state that the graph takes or computes, are for the caller to pass.
///
/// # Errors
/// If the file is missing or broken, or a node has what packrnn lacks: peepholes, `clip`, `input_forget`,
/// other activations, a stored initial state that is not zeros, or weights that are not stored as floats.
pub fn read(path: impl AsRef<Path>, names: &[&str]) -> Result<Rnn> {
    let path = path.as_ref();
    let graph = read_graph(path)?;
    let index = Index::new(&graph, path.parent().unwrap_or(Path::new("")));
    let layers = read_layers(&index, names).map_err(|reason| Error::format(path, reason))?;
    let (mut weights, has_biases) =
        (Weights::default(), layers.iter().any(|layer| layer.biases.is_some()));
    for (number, layer) in layers.iter().enumerate() {
        layer.add_to(&mut weights, number, has_biases)?;
    }
    let config = RnnConfig::infer(layers[0].operator.cell, &weights)?;
    config.reverse(layers[0].direction == Direction::Reverse).build_from(&weights)
}

fn read_graph(path: &Path) -> Result<Graph> {
    let bytes = std::fs::read(path).map_err(Error::io(path))?;
    let model = Model::decode(&bytes[..])
        .map_err(|error| Error::format(path, format!("not a whole ONNX file ({error})")))?;
    model.graph.ok_or_else(|| Error::format(path, "not a whole ONNX file (it has no graph)"))
}

fn recurrent_nodes<'a>(index: &Index<'a>) -> impl Iterator<Item = &'a Node> {
    let is_recurrent =
        |node: &&Node| OPERATORS.iter().any(|operator| operator.name == node.operator);
    index.nodes.iter().copied().filter(is_recurrent)
}

/// There is at least one.
fn read_layers<'a>(index: &Index<'a>, names: &[&str]) -> Reading<Vec<Layer<'a>>> {
    let all = Vec::from_iter(recurrent_nodes(index));
    if all.is_empty() {
        let is_quantised = index.nodes.iter().any(|node| node.operator == "DynamicQuantizeLSTM");
        return Err(if is_quantised {
            "has a DynamicQuantizeLSTM in place of an LSTM; read the file in floats, and run it in int8".into()
        } else {
            "has no LSTM, GRU or RNN node; PyTorch writes none for LSTMCell and its kin, and one for \
             nn.RNN only with dynamo=False"
                .into()
        });
    }
    let named = |name: &&str| {
        let mut found = index.nodes.iter().copied().filter(|node| node.label() == *name);
        match (found.next(), found.next()) {
            (Some(node), None) => Ok(node),
            (Some(_), Some(_)) => Err(format!("has several nodes named {name}")),
            (None, _) => {
                let known = Vec::from_iter(all.iter().map(|node| node.label()));
                Err(format!("has no node {name}; its recurrent ones are {}", known.join(", ")))
            }
        }
    };
    let nodes = if names.is_empty() {
        all.clone()
    } else {
        names.iter().map(named).collect::<Reading<_>>()?
    };
    let mut layers: Vec<Layer> = Vec::new();
    for node in nodes {
        let layer = Layer::read(index, node)
            .map_err(|reason| format!("node {}: {reason}", node.label()))?;
        if let Some(below) = layers.last() {
            check_link(index, below, &layer).map_err(|reason| {
                let (first, second) = (below.node.label(), node.label());
                format!(
                    "nodes {first} and {second} are no stack, since {reason}; read each by its name"
                )
            })?;
        }
        layers.push(layer);
    }
    Ok(layers)
}
