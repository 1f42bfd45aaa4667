//! Whether one recurrent node's output goes straight into another, as in a stack of ours.

use super::constants::constant;
use super::graph::{Index, Source};
use super::layer::Layer;
use super::operator::input;
use super::origins::Origins;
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
    for state in
        [input::INITIAL_H, input::INITIAL_C].into_iter().filter_map(|place| above.node.input(place))
    {
        if Origins::of(index, state).nodes.iter().any(|&node| std::ptr::eq(node, below.node)) {
            return Err("the second's initial state comes from the first".into());
        }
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
            keeps_time_and_batch(index, node, &axes, &merged).then_some(merged)
        }
        _ => None,
    }
}

/// Whether the file shows that a `Reshape` keeps the first two of the axes `after` it as long as they were.
fn keeps_time_and_batch(index: &Index, node: &Node, before: &[Axis], after: &[Axis]) -> bool {
    let stated =
        |name: Option<&String>, place: usize| index.stated_shape(name?)?.get(place).cloned();
    let keeps = |place: usize| {
        let old_place = before.iter().position(|axis| Some(axis) == after.get(place))?;
        let old = stated(node.inputs.first(), old_place).filter(|old| *old != Default::default());
        Some(match new_length(index, node, place) {
            Some(Length::OfAxis(axis)) => axis == old_place as i64,
            Some(Length::Fixed(length)) => old?.length? == length,
            Some(Length::Rest) | None => old? == stated(node.outputs.first(), place)?,
        })
    };
    let [first, second] = [0, 1].map(|place| keeps(place) == Some(true));
    // The caller checks the width, so one axis may take the rest.
    let takes_rest = |place: usize| matches!(new_length(index, node, place), Some(Length::Rest));
    (first && (second || takes_rest(1))) || (second && takes_rest(0))
}

/// What a `Reshape` asks for one axis.
enum Length {
    Fixed(i64),
    /// That of an axis of its input.
    OfAxis(i64),
    /// What the other axes leave.
    Rest,
}

/// The shape may be stored, or be joined from one value for each axis.
fn new_length(index: &Index, reshape: &Node, place: usize) -> Option<Length> {
    let number = |name: &str, at: usize| Some(*constant(index, name).ok()?.iter().nth(at)? as i64);
    let made_by = |name: &str, operator: &str| match index.source(name)? {
        Source::Node(node) if node.operator == operator => Some(node),
        _ => None,
    };
    let shape = reshape.input(1)?;
    let own = made_by(shape, "Concat")
        .filter(|joined| joined.inputs.len() == 3)
        .and_then(|joined| joined.input(place));
    Some(match number(shape, place).or_else(|| number(own?, 0)) {
        Some(0) => Length::OfAxis(place as i64),
        Some(-1) => Length::Rest,
        Some(length) => Length::Fixed(length),
        None => {
            let slice = made_by(own?, "Slice")?;
            let whole = made_by(slice.input(0)?, "Shape")
                .filter(|whole| whole.input(0) == reshape.input(0))?;
            Length::OfAxis(whole.int("start").checked_add(number(slice.input(1)?, 0)?)?)
        }
    })
}
