//! Where each value of a graph comes from.

use std::collections::HashMap;
use std::path::Path;

use super::proto::{Axis, Graph, Node, StoredTensor, Value};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Stored(&'a StoredTensor),
    Node(&'a Node),
    /// Several branches have a value of this name.
    Ambiguous,
}

/// A graph together with those inside its nodes, such as the branches of an `If`.
pub struct Index<'a> {
    /// That of the model's file.
    pub folder: &'a Path,
    /// In the file's order.
    pub nodes: Vec<&'a Node>,
    sources: HashMap<&'a str, Source<'a>>,
    declared: HashMap<&'a str, &'a Value>,
}

impl<'a> Index<'a> {
    pub fn new(graph: &'a Graph, folder: &'a Path) -> Self {
        let mut index =
            Self { folder, nodes: Vec::new(), sources: HashMap::new(), declared: HashMap::new() };
        index.add(graph);
        index
    }

    /// The decoder has limited how deeply graphs nest.
    fn add(&mut self, graph: &'a Graph) {
        for value in graph.inputs.iter().chain(&graph.inner_values) {
            self.declared.insert(&value.name, value);
        }
        for tensor in &graph.initializers {
            self.add_source(&tensor.name, Source::Stored(tensor));
        }
        for node in &graph.nodes {
            self.nodes.push(node);
            for output in &node.outputs {
                self.add_source(output, Source::Node(node));
            }
            for inner in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
                self.add(inner);
            }
        }
    }

    fn add_source(&mut self, name: &'a str, source: Source<'a>) {
        self.sources.entry(name).and_modify(|known| *known = Source::Ambiguous).or_insert(source);
    }

    /// `None` for an input of the graph.
    pub fn source(&self, name: &str) -> Option<Source<'a>> {
        self.sources.get(name).copied()
    }

    /// The length of a value's last axis, if the file states it.
    pub fn stated_width(&self, name: &str) -> Option<i64> {
        if let Some(Source::Stored(tensor)) = self.source(name) {
            return tensor.shape.last().copied();
        }
        self.stated_shape(name)?.last()?.length
    }

    /// The axes of an input or a node's output, if the file states them.
    pub fn stated_shape(&self, name: &str) -> Option<&'a [Axis]> {
        let tensor = self.declared.get(name)?.kind.as_ref()?.tensor.as_ref()?;
        Some(&tensor.shape.as_ref()?.axes)
    }
}
