//! Operations that move elements about.

use std::ops::{Bound, RangeBounds};

use super::{Operand, Tape, Var};
use crate::error::{check_shape, ensure};
use crate::packed::{
    Batch, Form, Ids, Like, Plain, RowMap, check_ids, check_paired_rows, check_same_rows,
};
use crate::parts::part;
use crate::shape::{check_axis, fold, with_axis, without_axis};
use crate::{Error, Result, ops};

/// Checks that `axis` exists, and is not the token axis of a ragged batch.
pub(super) fn check_free_axis(
    operation: &str,
    x: &impl Batch,
    shape: &[usize],
    axis: usize,
) -> Result<()> {
    check_axis(operation, shape, axis)?;
    let expected =
        "an axis above 0, which counts a ragged batch's tokens (see the operations on sequences)";
    ensure(
        axis > 0 || x.form().sequences().is_none(),
        operation,
        expected,
        format_args!("axis 0 of {shape:?}"),
    )
}

impl Tape {
    /// The same elements in another shape.
    pub fn reshape<X: Operand>(&self, x: &X, shape: &[usize]) -> Result<Like<X, Var>> {
        let input = self.take("reshape", x)?;
        let old = input.shape();
        if x.form().sequences().is_some() && shape.first() != old.first() {
            return Err(Error::shape(
                "reshape",
                format!("that keeps the tokens of the ragged {old:?}"),
                shape,
            ));
        }
        Ok(x.form().wrap(self.record_reshape(&input, shape)?))
    }

    /// The same elements with a new axis of size 1.
    pub fn unsqueeze<X: Operand>(&self, x: &X, axis: usize) -> Result<Like<X, Var>> {
        let input = self.take("unsqueeze", x)?;
        let mut shape = input.shape().to_vec();
        shape.insert(axis.min(shape.len()), 1);
        check_free_axis("unsqueeze", x, &shape, axis)?;
        Ok(x.form().wrap(self.reshape(&input, &shape)?))
    }

    /// One position of `axis`, without that axis: `x[:, position]` for axis 1. At position 0 of an
    /// axis of size 1, it is PyTorch's `squeeze`.
    pub fn index<X: Operand>(&self, x: &X, axis: usize, position: usize) -> Result<Like<X, Var>> {
        let input = self.take("index", x)?;
        check_free_axis("index", x, input.shape(), axis)?;
        let part = self.slice(&input, axis, position..=position)?;
        Ok(x.form().wrap(self.reshape(&part, &without_axis(input.shape(), axis))?))
    }

    /// Swaps two axes.
    pub fn transpose<X: Operand>(&self, x: &X, a: usize, b: usize) -> Result<Like<X, Var>> {
        let input = self.take("transpose", x)?;
        check_free_axis("transpose", x, input.shape(), a)?;
        check_free_axis("transpose", x, input.shape(), b)?;
        if a == b {
            return Ok(x.form().wrap(input));
        }
        Ok(x.form().wrap(self.record_unary(
            &input,
            ops::swap_axes(&input.tensor, a, b)?,
            move |d| ops::swap_axes(&d, a, b),
        )))
    }

    /// A range of one axis.
    pub fn slice<X: Operand>(
        &self,
        x: &X,
        axis: usize,
        range: impl RangeBounds<usize>,
    ) -> Result<Like<X, Var>> {
        let input = self.take("slice", x)?;
        let (shape, source) = (input.shape().to_vec(), input.source);
        check_free_axis("slice", x, &shape, axis)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => shape[axis],
        };
        let expected = format_args!("a range within axis {axis} of {shape:?}");
        ensure(
            start <= end && end <= shape[axis],
            "slice",
            expected,
            format_args!("{start}..{end}"),
        )?;
        if end - start == shape[axis] {
            return Ok(x.form().wrap(input));
        }
        let output = ops::slice(&input.tensor, axis, start..end)?;
        let part = self.record(input.wants_gradient(), output, move |d, flow| {
            flow.add_in_place(source, d.location(), &shape, |sum| {
                ops::add_to_slice(sum, axis, start..end, &d)
            })
        });
        let sequences = match axis {
            0 => input.sequences.map(|all| all[start..end].to_vec().into()),
            _ => input.sequences,
        };
        Ok(x.form().wrap(Var { sequences, ..part }))
    }

    /// `x` cut along `axis` into equal parts, as many as the pattern has: `let [i, f, g, o] = ..`.
    ///
    /// # Errors
    /// Also unless the parts are equal.
    pub fn chunk<const PARTS: usize, X: Operand>(
        &self,
        x: &X,
        axis: usize,
    ) -> Result<[Like<X, Var>; PARTS]> {
        let input = self.take("chunk", x)?;
        check_free_axis("chunk", x, input.shape(), axis)?;
        let parts = self.equal_parts(&input, axis, PARTS)?;
        Ok(std::array::from_fn(|index| x.form().wrap(parts[index].clone())))
    }

    fn equal_parts(&self, x: &Var, axis: usize, count: usize) -> Result<Vec<Var>> {
        let (len, source) = (x.shape()[axis], x.source);
        let expected = format_args!("an axis that divides into {count} equal parts");
        let found = format_args!("axis {axis} of {:?}", x.shape());
        ensure(count > 0 && len.is_multiple_of(count), "chunk", expected, found)?;
        let ranges = Vec::from_iter((0..count).map(|index| part(len, 1, count, index)));
        let (shape, location) = (with_axis(x.shape(), axis, len / count), x.tensor.location());
        let parts = ops::slices(&x.tensor, axis, &ranges)?;
        Ok(self.record_all(x.wants_gradient(), parts, move |d, flow| {
            let or_zeros = |d: Option<_>| d.map_or_else(|| ops::filled(location, &shape, 0.0), Ok);
            let d = d.into_iter().map(or_zeros).collect::<Result<Vec<_>>>()?;
            flow.add(source, || ops::concatenate(&Vec::from_iter(&d), axis))
        }))
    }

    /// Joins `parts` along an axis that they have. To include a constant, convert it with
    /// [`Var::from`].
    pub fn concatenate<'a, X: Operand + 'a>(
        &self,
        parts: impl IntoIterator<Item = &'a X>,
        axis: usize,
    ) -> Result<Like<X, Var>> {
        let (first, vars) = self.take_parts("concatenate", parts)?;
        check_free_axis("concatenate", first, vars[0].shape(), axis)?;
        Ok(first.form().wrap(self.join_vars(&vars, axis)?))
    }

    /// Joins `parts` of one shape along a new axis.
    pub fn stack<'a, X: Operand + 'a>(
        &self,
        parts: impl IntoIterator<Item = &'a X>,
        axis: usize,
    ) -> Result<Like<X, Var>> {
        let (first, vars) = self.take_parts("stack", parts)?;
        let mut shape = vars[0].shape().to_vec();
        for var in &vars {
            check_shape("stack", var.shape(), &shape)?;
        }
        shape.insert(axis.min(shape.len()), 1);
        check_free_axis("stack", first, &shape, axis)?;
        let vars = vars.iter().map(|var| self.reshape(var, &shape)).collect::<Result<Vec<_>>>()?;
        Ok(first.form().wrap(self.join_vars(&vars, axis)?))
    }

    fn take_parts<'a, X: Operand>(
        &self,
        operation: &str,
        parts: impl IntoIterator<Item = &'a X>,
    ) -> Result<(&'a X, Vec<Var>)> {
        let parts = Vec::from_iter(parts);
        let first =
            *parts.first().ok_or_else(|| Error::invalid(operation, "at least one part", "none"))?;
        let take = |part: &&X| {
            check_same_rows(operation, first.form().sequences(), part.form().sequences())?;
            self.take(operation, *part)
        };
        Ok((first, parts.iter().map(take).collect::<Result<_>>()?))
    }

    pub(super) fn join_vars(&self, parts: &[Var], axis: usize) -> Result<Var> {
        let output = ops::concatenate(&parts.iter().map(Var::value).collect::<Vec<_>>(), axis)?;
        // Where each part that wants a gradient gets it from.
        let (mut sources, mut ranges, mut start) = (Vec::new(), Vec::new(), 0);
        for part in parts {
            let end = start + part.shape()[axis];
            if part.wants_gradient() {
                sources.push(part.source);
                ranges.push(start..end);
            }
            start = end;
        }
        Ok(self.record(!sources.is_empty(), output, move |d, flow| {
            flow.add_each(sources, ops::slices(&d, axis, &ranges)?)
        }))
    }

    /// Picks elements along `axis`, as `torch.gather`: for axis 1, `out[i, j] = x[i, index[i, j]]`.
    /// `index` has the shape of `x` on every other axis.
    pub fn gather<X: Operand, I: Ids + ?Sized>(
        &self,
        x: &X,
        axis: usize,
        index: &I,
    ) -> Result<Like<X, Var>> {
        let (input, shape) = (self.take("gather", x)?, index.id_shape());
        check_free_axis("gather", x, input.shape(), axis)?;
        check_paired_rows("gather", x.form().sequences(), index.form().sequences())?;
        let (picks, size) = (shape.get(axis).copied().unwrap_or(1), input.shape()[axis]);
        check_shape("gather: index", &shape, &with_axis(input.shape(), axis, picks))?;
        let inner = fold(&shape, axis + 1).1;
        let element =
            |(at, pick): (usize, usize)| (at / (picks * inner) * size + pick) * inner + at % inner;
        let rows = check_ids("gather: index", index, size, |_| false)?
            .into_iter()
            .enumerate()
            .map(element);
        let map = RowMap::new(input.shape(), &shape, rows.collect(), Plain);
        Ok(x.form().wrap(self.move_rows("gather", &input, &map)?))
    }

    /// The given rows of `x`, in that order and as often as they are named: `x[indices]`.
    pub fn select_rows(&self, x: &impl Operand<Form = Plain>, indices: &[usize]) -> Result<Var> {
        let input = self.take("select_rows", x)?;
        check_axis("select_rows", input.shape(), 0)?;
        let rows =
            self.move_rows("select_rows", &input, &RowMap::rows(input.shape()[0], indices)?)?;
        let sequences = input.sequences.map(|all| indices.iter().map(|&row| all[row]).collect());
        Ok(Var { sequences, ..rows })
    }
}
