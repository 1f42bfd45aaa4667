//! Values that a file fixes. Exporters often store PyTorch's weights as they are, and leave the order of
//! the gates to a few nodes.

use ndarray::{Axis, Slice, arr0};

use super::graph::{Index, Source};
use super::proto::{Node, element};
use super::tensors::{Numbers, Reading, decode};

/// The most values that are looked at for one constant. It ends the search in a graph with a cycle.
const MOST_VISITS: usize = 512;

/// The value of this name.
pub fn constant(index: &Index, name: &str) -> Reading<Numbers> {
    Evaluator { index, visits: 0 }.value(name)
}

/// What a `Constant` node holds.
fn stored_in(index: &Index, node: &Node) -> Reading<Numbers> {
    let Some(attribute) = node.attributes.first() else {
        return Err(format!("{} has no value", node.label()));
    };
    match (attribute.name.as_str(), &attribute.tensor) {
        ("value", Some(tensor)) => decode(tensor, index.folder),
        ("value_int", _) => Ok(arr0(attribute.int() as f64).into_dyn()),
        ("value_float", _) => Ok(arr0(attribute.float().into()).into_dyn()),
        ("value_ints", _) => Ok(ndarray::aview1(&attribute.ints).mapv(|int| int as f64).into_dyn()),
        (other, _) => Err(format!("{} has a {other}, which is not read", node.label())),
    }
}

struct Evaluator<'a> {
    index: &'a Index<'a>,
    visits: usize,
}

impl Evaluator<'_> {
    fn value(&mut self, name: &str) -> Reading<Numbers> {
        self.visits += 1;
        match self.index.source(name) {
            _ if self.visits > MOST_VISITS => {
                Err(format!("{name} takes too many nodes to work out"))
            }
            Some(Source::Stored(tensor)) => decode(tensor, self.index.folder),
            Some(Source::Node(node)) => self.output_of(node),
            Some(Source::Ambiguous) => Err(format!("several values are named {name}")),
            None => Err(format!("{name} is not stored in the file")),
        }
    }

    fn output_of(&mut self, node: &Node) -> Reading<Numbers> {
        let (operator, label) = (node.operator.as_str(), node.label());
        let result = match operator {
            "Constant" => return stored_in(self.index, node),
            "Identity" => return self.input(node, 0),
            "Cast" if node.int("to") == i64::from(element::F32) => return self.input(node, 0),
            "Cast" if node.int("to") == i64::from(element::I64) => {
                Some(self.input(node, 0)?.trunc())
            }
            "Slice" => {
                let values = self.input(node, 0)?;
                let (starts, ends) = (self.list(node, 1, "starts")?, self.list(node, 2, "ends")?);
                let (axes, steps) = (self.list(node, 3, "axes")?, self.list(node, 4, "steps")?);
                steps
                    .iter()
                    .all(|&step| step == 1)
                    .then(|| slice(values, &starts, &ends, &axes))
                    .flatten()
            }
            "Concat" => {
                let parts = (0..node.inputs.len()).map(|index| self.input(node, index));
                concatenate(&parts.collect::<Reading<Vec<_>>>()?, node.int("axis"))
            }
            "Unsqueeze" => unsqueeze(self.input(node, 0)?, &self.list(node, 1, "axes")?),
            "Reshape" => reshape(self.input(node, 0)?, &self.list(node, 1, "shape")?),
            _ => {
                return Err(format!(
                    "it comes from the {operator} node {label}, which packrnn does not work out"
                ));
            }
        };
        result.ok_or_else(|| format!("the {operator} node {label} has arguments that do not fit"))
    }

    fn input(&mut self, node: &Node, index: usize) -> Reading<Numbers> {
        self.value(node.input(index).ok_or_else(|| format!("{} lacks an input", node.label()))?)
    }

    /// Whole numbers that are an input, or in older files an attribute. There may be none.
    fn list(&mut self, node: &Node, index: usize, attribute: &str) -> Reading<Vec<i64>> {
        match node.input(index) {
            Some(name) => Ok(self.value(name)?.iter().map(|&number| number as i64).collect()),
            None => Ok(node.attribute(attribute).map(|list| list.ints.clone()).unwrap_or_default()),
        }
    }
}

/// A negative number counts from the end.
fn axis_among(count: usize, axis: i64) -> Option<Axis> {
    let axis = usize::try_from(if axis < 0 { axis + count as i64 } else { axis }).ok()?;
    (axis < count).then_some(Axis(axis))
}

fn slice(mut values: Numbers, starts: &[i64], ends: &[i64], axes: &[i64]) -> Option<Numbers> {
    for (index, (&start, &end)) in starts.iter().zip(ends).enumerate() {
        let axis = axis_among(values.ndim(), axes.get(index).copied().unwrap_or(index as i64))?;
        let len = values.len_of(axis) as i64;
        let within = |edge: i64| (if edge < 0 { edge + len } else { edge }).clamp(0, len) as usize;
        values.slice_axis_inplace(axis, Slice::from(within(start)..within(end).max(within(start))));
    }
    Some(values)
}

fn concatenate(parts: &[Numbers], axis: i64) -> Option<Numbers> {
    let count = parts.first()?.ndim();
    let views = Vec::from_iter(parts.iter().map(|part| part.view()));
    let have_same_axes = parts.iter().all(|part| part.ndim() == count);
    ndarray::concatenate(axis_among(count, axis).filter(|_| have_same_axes)?, &views).ok()
}

fn unsqueeze(mut values: Numbers, axes: &[i64]) -> Option<Numbers> {
    let count = values.ndim() + axes.len();
    let mut axes = axes.iter().map(|&axis| axis_among(count, axis)).collect::<Option<Vec<_>>>()?;
    axes.sort_unstable();
    for axis in axes {
        if axis.index() > values.ndim() {
            return None;
        }
        values.insert_axis_inplace(axis);
    }
    Some(values)
}

/// A length of 0 is kept from the old shape, and one of -1 takes what the others leave.
fn reshape(values: Numbers, lengths: &[i64]) -> Option<Numbers> {
    let mut shape = Vec::new();
    for (axis, &length) in lengths.iter().enumerate() {
        shape.push(match length {
            0 => *values.shape().get(axis)?,
            -1 => 1,
            _ => usize::try_from(length).ok()?,
        });
    }
    if let Some(open) = lengths.iter().position(|&length| length == -1) {
        let others = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length))?;
        shape[open] = values.len().checked_div(others)?;
    }
    Some(values.to_shape(shape).ok()?.into_owned())
}
