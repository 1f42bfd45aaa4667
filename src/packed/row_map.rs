//! Changes of layout. Each one says, for every row of its result, which source row to copy.

use std::sync::{Arc, OnceLock};

use super::{Arrangement, Form, Groups, Plain, Ragged, Reduction};
use crate::error::{check_size, ensure};
use crate::indices::{Indices, NO_ROW};
use crate::{Error, Result, Tensor, ops};

/// A table that says which row of a source to copy into each row of a result.
///
/// Packing, padding and the operations on sequences all build one. Use it directly to repeat an
/// operation on several batches of the same lengths, or for a backward pass without a tape. `L` is
/// the [`Form`] of the result.
///
/// ```
/// use packrnn::packed::{Arrangement, Packing, RowMap};
/// use packrnn::{Tensor, ndarray::array};
///
/// let last = RowMap::last(&Packing::from_lengths(&[1, 2])?);
/// let d_rows = last.backward(&Tensor::from(array![10.0, 20.0]))?;
/// assert_eq!(d_rows.values()?, [0.0, 10.0, 20.0]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RowMap<L = Plain> {
    /// The leading axes of the source and of the result, which together number the rows.
    pub(crate) source: Vec<usize>,
    pub(crate) result: Vec<usize>,
    pub(crate) rows: Indices,
    /// The inverse of `rows`, once a backward pass has needed it.
    users: Arc<OnceLock<Groups>>,
    target: L,
}

impl<L> RowMap<L> {
    pub(crate) fn new(source: &[usize], result: &[usize], rows: Vec<usize>, target: L) -> Self {
        let (source, result) = (source.to_vec(), result.to_vec());
        Self { source, result, rows: rows.into(), users: Arc::default(), target }
    }

    /// The arrangement of the result.
    pub fn target(&self) -> &L {
        &self.target
    }

    /// Applies the map. Rows with no source, such as padding, are zero.
    ///
    /// # Errors
    /// If `source` has another count of rows than the map was made for.
    pub fn forward(&self, source: &Tensor) -> Result<L::Of<Tensor>>
    where
        L: Form,
    {
        Ok(self.target.wrap(self.apply(source, 0.0)?))
    }

    /// The gradient of the source from that of the result's data. Unused rows get exactly zero.
    ///
    /// # Errors
    /// If `d_result` has another count of rows than the result.
    pub fn backward(&self, d_result: &Tensor) -> Result<Tensor> {
        let shape = swap_leading("d_result", d_result.shape(), &self.result, &self.source)?;
        let flat = [&[self.rows.len()], &shape[self.source.len()..]].concat();
        self.users()?.reduce(&d_result.reshape(&flat)?, Reduction::Sum)?.reshape(&shape)
    }

    /// Whether the result has so few rows that a backward pass should touch only those of the source
    /// that were copied. A loop that picks from a long value would otherwise take quadratic time.
    pub(crate) fn picks_few(&self) -> bool {
        self.rows.len() < self.source.iter().product::<usize>() / 8
    }

    /// The source's rows that are copied, and for each of them the rows of the result that copy it.
    pub(crate) fn picked(&self) -> Result<(Indices, Groups)> {
        Groups::by_used_owner(self.rows.iter().copied())
    }

    /// Adds [`Self::backward`] to `d_source`, touching only the rows that were copied.
    pub(crate) fn add_backward(&self, d_source: &mut Tensor, d_result: &Tensor) -> Result<()> {
        let shape = d_source.shape().to_vec();
        let (source_rows, width) = crate::shape::fold(&shape, self.source.len());
        let (picked, users) = self.picked()?;
        let sums = users.reduce(&d_result.reshape(&[self.rows.len(), width])?, Reduction::Sum)?;
        *d_source = d_source.reshape(&[source_rows, width])?;
        ops::add_to_rows(d_source, &picked, &sums)?;
        *d_source = d_source.reshape(&shape)?;
        Ok(())
    }

    /// For each row of the source, the rows of the result that copy it.
    pub(crate) fn users(&self) -> Result<&Groups> {
        if let Some(users) = self.users.get() {
            return Ok(users);
        }
        let users = Groups::by_owner(&self.rows, self.source.iter().product())?;
        Ok(self.users.get_or_init(|| users))
    }

    /// Applies the map, with `fill` in the rows that have no source.
    pub(crate) fn apply(&self, source: &Tensor, fill: f32) -> Result<Tensor> {
        let shape = self.result_shape(source.shape())?;
        check_size("a result", &shape)?;
        let (rows, width) = crate::shape::fold(source.shape(), self.source.len());
        ops::gather(&source.reshape(&[rows, width])?, &self.rows, fill)?.reshape(&shape)
    }

    pub(crate) fn result_shape(&self, source: &[usize]) -> Result<Vec<usize>> {
        swap_leading("source", source, &self.source, &self.result)
    }

    pub(crate) fn untyped(&self) -> RowMap {
        let (source, result) = (self.source.clone(), self.result.clone());
        RowMap { source, result, rows: self.rows.clone(), users: self.users.clone(), target: Plain }
    }
}

fn swap_leading(
    argument: &str,
    shape: &[usize],
    old: &[usize],
    new: &[usize],
) -> Result<Vec<usize>> {
    let trailing = shape.strip_prefix(old);
    let trailing =
        trailing.ok_or_else(|| Error::shape(argument, format!("that starts {old:?}"), shape))?;
    Ok([new, trailing].concat())
}

fn check_indices(indices: &[usize], count: usize) -> Result<()> {
    super::check_ids("indices", indices, count, |_| false).map(drop)
}

impl RowMap {
    /// The given rows of `count`, in that order and as often as they are named.
    ///
    /// # Errors
    /// If an index is not below `count`.
    pub fn rows(count: usize, indices: &[usize]) -> Result<Self> {
        check_indices(indices, count)?;
        Ok(Self::new(&[count], &[indices.len()], indices.to_vec(), Plain))
    }

    /// See [`Ragged::first`].
    pub fn first(from: &impl Arrangement) -> Self {
        Self::one_of_each(from, |_| 0)
    }

    /// See [`Ragged::last`].
    pub fn last(from: &impl Arrangement) -> Self {
        Self::one_of_each(from, |length| length - 1)
    }

    fn one_of_each(from: &impl Arrangement, step: impl Fn(usize) -> usize) -> Self {
        let row = |(sequence, &length)| match length {
            0 => NO_ROW,
            _ => from.row(sequence, step(length)),
        };
        let rows = from.sizes().iter().enumerate().map(row).collect();
        Self::new(&[from.row_count()], &[from.sizes().len()], rows, Plain)
    }
}

impl<L: Arrangement> RowMap<L> {
    /// A map onto `target` whose token `(sequence, step)` copies the source's `row(sequence, step)`.
    fn onto(source: &[usize], target: L, row: impl Fn(usize, usize) -> usize) -> Self {
        let mut rows = vec![NO_ROW; target.row_count()];
        for (sequence, &length) in target.sizes().iter().enumerate() {
            for step in 0..length {
                rows[target.row(sequence, step)] = row(sequence, step);
            }
        }
        Self::new(source, &[rows.len()], rows, target)
    }

    pub(super) fn by_token(
        source: &[usize],
        lengths: &[usize],
        row: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        Ok(Self::onto(source, L::from_lengths(lengths)?, row))
    }

    pub(crate) fn ragged<T>(&self, data: T) -> Ragged<T, L> {
        Ragged::trusted(data, self.target.clone())
    }

    /// See [`Ragged::convert`].
    pub fn convert(from: &impl Arrangement) -> Result<Self> {
        Self::by_token(&[from.row_count()], from.sizes(), |sequence, step| from.row(sequence, step))
    }

    /// From one row per sequence to a copy of it for each of that sequence's tokens in `onto`.
    pub fn repeat(onto: &L) -> Self {
        Self::onto(&[onto.sizes().len()], onto.clone(), |sequence, _| sequence)
    }

    /// See [`Ragged::reverse`].
    pub fn reverse(from: &L) -> Self {
        Self::onto(&[from.row_count()], from.clone(), |sequence, step| {
            from.row(sequence, from.sizes()[sequence] - 1 - step)
        })
    }

    /// See [`Ragged::roll`].
    pub fn roll(from: &L, shift: isize) -> Self {
        Self::onto(&[from.row_count()], from.clone(), |sequence, step| {
            let length = from.sizes()[sequence];
            from.row(
                sequence,
                (step + length - shift.rem_euclid(length as isize) as usize) % length,
            )
        })
    }

    /// See [`Ragged::shift`].
    pub(crate) fn shift(from: &L, steps: isize) -> Self {
        Self::onto(&[from.row_count()], from.clone(), |sequence, step| {
            let source = usize::try_from((step as isize).saturating_sub(steps)).ok();
            let source = source.filter(|&source| source < from.sizes()[sequence]);
            source.map_or(NO_ROW, |source| from.row(sequence, source))
        })
    }

    /// See [`Ragged::truncate`].
    pub fn truncate(from: &L, most: usize) -> Result<Self> {
        let lengths: Vec<_> = from.sizes().iter().map(|&length| length.min(most)).collect();
        Self::by_token(&[from.row_count()], &lengths, |sequence, step| from.row(sequence, step))
    }

    /// See [`Ragged::trim`].
    pub fn trim(from: &L, front: usize, back: usize) -> Result<Self> {
        let rest = |length: &usize| length.saturating_sub(front).saturating_sub(back);
        let lengths: Vec<_> = from.sizes().iter().map(rest).collect();
        Self::by_token(&[from.row_count()], &lengths, |sequence, t| from.row(sequence, front + t))
    }

    /// See [`Ragged::select`].
    pub fn select(from: &L, indices: &[usize]) -> Result<Self> {
        check_indices(indices, from.sizes().len())?;
        let lengths: Vec<_> = indices.iter().map(|&index| from.sizes()[index]).collect();
        Self::by_token(&[from.row_count()], &lengths, |sequence, t| from.row(indices[sequence], t))
    }

    /// One map for each part. See [`Ragged::split`].
    pub fn split(from: &L, counts: &[usize]) -> Result<Vec<Self>> {
        let batch = from.sizes().len();
        let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
        ensure(total == batch, "counts", format_args!("a sum of {batch} sequences"), total)?;
        let mut indices = 0..batch;
        let part = |&count| Self::select(from, &indices.by_ref().take(count).collect::<Vec<_>>());
        counts.iter().map(part).collect()
    }

    /// From the parts' rows, one part after another, to one batch. See [`Ragged::join`].
    pub fn join(parts: &[&L]) -> Result<Self> {
        let (mut lengths, mut origins, mut rows) = (Vec::new(), Vec::new(), 0);
        for part in parts {
            lengths.extend_from_slice(part.sizes());
            origins.extend((0..part.sizes().len()).map(|sequence| (part, sequence, rows)));
            rows += part.row_count();
        }
        Self::by_token(&[rows], &lengths, |sequence, step| {
            let (part, sequence, first) = origins[sequence];
            first + part.row(sequence, step)
        })
    }

    /// From the rows of `first` and then those of `second` to one batch. See [`Ragged::join_in_time`].
    pub(crate) fn join_in_time(first: &L, second: &L) -> Result<Self> {
        let (batch, other) = (first.sizes().len(), second.sizes().len());
        ensure(
            batch == other,
            "join_in_time",
            format_args!("{batch} sequences on both sides"),
            other,
        )?;
        let lengths = Vec::from_iter(first.sizes().iter().zip(second.sizes()).map(|(a, b)| a + b));
        Self::by_token(&[first.row_count() + second.row_count()], &lengths, |sequence, step| {
            match step.checked_sub(first.sizes()[sequence]) {
                None => first.row(sequence, step),
                Some(step) => first.row_count() + second.row(sequence, step),
            }
        })
    }
}
