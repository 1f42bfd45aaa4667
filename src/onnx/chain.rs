//! Whether one recurrent node's output goes straight into another, as in a stack of ours.

use super::constants::constant;
use super::graph::{Index, Source};
use super::layer::Layer;
use super::operator::input;
use super::proto::Node;
use super::tensors::Reading;

/// The most nodes between two layers. It ends the search in a graph with a cycle.
const MOST_BETWEEN: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Time,
    Batch,
    Directions,
    /// The units of one direction, or of all once [`Self::Directions`] is gone.
    Units,
}
use Axis::*;

/// Refuses two layers that one network cannot hold, or between which the graph does more than arrange axes.
pub fn check_link(index: &Index, below: &Layer, above: &Layer) -> Reading<()> {
    if below.operator.cell != above.operator.cell {
        return Err(format!(
            "their cells are {:?} and {:?}",
            below.operator.cell, above.operator.cell
        ));
    }
    if below.direction != above.direction {
        return Err(format!(
            "their directions are {:?} and {:?}",
            below.direction, above.direction
        ));
    }
    let is_batch_first = |layer: &Layer| layer.node.int("layout") != 0;
    let mut axes = if is_batch_first(below) {
        vec![Batch, Time, Directions, Units]
    } else {
        vec![Time, Directions, Batch, Units]
    };
    for node in nodes_between(index, below.node, above.node)? {
        axes = axes_after(index, node, axes, below.direction.count()).ok_or_else(|| {
            format!("the {} node {} lies between them", node.operator, node.label())
        })?;
    }
    let wanted = if is_batch_first(above) { [Batch, Time, Units] } else { [Time, Batch, Units] };
    if axes != wanted || above.inputs != below.direction.count() * below.units {
        return Err("the second does not take the first's output step by step".into());
    }
    Ok(())
}

/// The nodes from `below`'s output to `above`'s input, in order.
fn nodes_between<'a>(index: &Index<'a>, below: &Node, above: &'a Node) -> Reading<Vec<&'a Node>> {
    let (mut between, mut name) = (Vec::new(), above.input(input::X));
    while let Some(Source::Node(node)) = name.and_then(|name| index.source(name))
        && between.len() <= MOST_BETWEEN
    {
        if name == below.outputs.first().map(String::as_str) {
            between.reverse();
            return Ok(between);
        }
        between.push(node);
        name = node.input(0);
    }
    Err("the first does not feed the second directly".into())
}

/// `None` if the node does anything but move the axes.
fn axes_after(index: &Index, node: &Node, axes: Vec<Axis>, directions: usize) -> Option<Vec<Axis>> {
    let merged = Vec::from_iter(axes.iter().copied().filter(|&axis| axis != Directions));
    match node.operator.as_str() {
        "Identity" | "Dropout" => Some(axes),
        "Transpose" => {
            let order = &node.attribute("perm")?.ints;
            order.iter().map(|&from| axes.get(usize::try_from(from).ok()?).copied()).collect()
        }
        "Squeeze" if directions == 1 => Some(merged),
        "Reshape" if directions == 1 || axes.ends_with(&[Directions, Units]) => {
            // A shape that is computed is taken on trust. One that is stored must have three axes.
            let lengths = constant(index, node.input(1)?).map_or(3, |shape| shape.len());
            (lengths == 3).then_some(merged)
        }
        _ => None,
    }
}
