//! What a value is computed from.

use std::collections::HashSet;

use super::graph::{Index, Source};
use super::proto::{Node, StoredTensor, element};
use super::tensors::{Reading, decode};

/// All that a value's elements depend on. That leaves out what only gives it its shape.
#[derive(Default)]
pub struct Origins<'a> {
    pub nodes: Vec<&'a Node>,
    stored: Vec<&'a StoredTensor>,
    /// Whether an input of the graph is among them.
    has_input: bool,
}

impl<'a> Origins<'a> {
    pub fn of(index: &Index<'a>, name: &'a str) -> Self {
        let (mut origins, mut seen, mut waiting) = (Self::default(), HashSet::new(), vec![name]);
        while let Some(name) = waiting.pop() {
            if name.is_empty() || !seen.insert(name) {
                continue;
            }
            match index.source(name) {
                Some(Source::Stored(tensor)) => origins.stored.push(tensor),
                Some(Source::Node(node)) => {
                    origins.nodes.push(node);
                    let count = match node.operator.as_str() {
                        "ConstantFill" | "ConstantOfShape" | "Shape" | "Size" => 0,
                        // The others are shapes or indices, which may come from the lengths.
                        "Expand" | "Gather" | "Reshape" | "Slice" | "Tile" => 1,
                        _ => node.inputs.len(),
                    };
                    waiting.extend(node.inputs.iter().take(count).map(String::as_str));
                }
                Some(Source::Ambiguous) | None => origins.has_input = true,
            }
        }
        origins
    }

    /// Whether the value comes from the file alone, and from floats that are not all zeros.
    pub fn is_learnt(&self, index: &Index) -> Reading<bool> {
        if self.has_input {
            return Ok(false);
        }
        let in_nodes =
            self.nodes.iter().filter_map(|node| node.attribute("value")?.tensor.as_ref());
        for tensor in self.stored.iter().copied().chain(in_nodes) {
            let has_floats =
                [element::F16, element::BF16, element::F32, element::F64].contains(&tensor.element);
            if has_floats && decode(tensor, index.folder)?.iter().any(|&value| value != 0.0) {
                return Ok(true);
            }
        }
        Ok(self
            .nodes
            .iter()
            .any(|node| node.attribute("value_float").is_some_and(|value| value.float() != 0.0)))
    }
}
