//! To and from padded arrays.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::{
    Arrangement, CattedSequence, PackedSequence, Plain, Ragged, RowMap, Sequences, Untracked,
};
use crate::error::{check_size, ensure, filled_with};
use crate::indices::NO_ROW;
use crate::{Error, Result};

/// The order of the first two axes of a padded batch of B sequences and T steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// `[T, B, ..]`, PyTorch's default.
    TimeMajor,
    /// `[B, T, ..]`, PyTorch's `batch_first=True`.
    BatchFirst,
}

impl Layout {
    /// `(steps, batch)` in this order. Applied twice, it changes nothing.
    fn order(self, steps: usize, batch: usize) -> [usize; 2] {
        if self == Self::TimeMajor { [steps, batch] } else { [batch, steps] }
    }
}

/// How a batch is padded. You can pass a plain [`Layout`] instead, which pads on the right, up to the
/// longest sequence.
///
/// ```
/// use packrnn::{Layout, PackedSequence, Padding, ndarray::array, pad_packed};
///
/// let ids = PackedSequence::from_slices([vec![1, 2], vec![3]])?;
/// assert_eq!(pad_packed(&ids, Layout::TimeMajor, 0)?, array![[1, 3], [2, 0]]); // [T, B]
/// let on_the_left = Padding::left(Layout::BatchFirst).total_length(3);
/// assert_eq!(pad_packed(&ids, on_the_left, 0)?, array![[0, 1, 2], [0, 0, 3]]); // [B, T]
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Padding {
    layout: Layout,
    left: bool,
    total_length: Option<usize>,
}

impl Padding {
    /// Padding after each sequence.
    pub fn right(layout: Layout) -> Self {
        Self { layout, left: false, total_length: None }
    }

    /// Padding before each sequence.
    pub fn left(layout: Layout) -> Self {
        Self { layout, left: true, total_length: None }
    }

    /// Pads to exactly this many steps, so that shards can be joined.
    #[must_use]
    pub fn total_length(self, steps: usize) -> Self {
        Self { total_length: Some(steps), ..self }
    }

    /// A mask in the shape of the padded batch's first two axes: true in the padding.
    ///
    /// # Errors
    /// If a length exceeds the total length.
    pub fn mask(self, lengths: &[usize]) -> Result<Array2<bool>> {
        let grid = self.grid(lengths)?;
        let mut mask = filled_with(&grid.shape, true)?;
        for (sequence, &length) in lengths.iter().enumerate() {
            for step in 0..length {
                mask[grid.row(sequence, step)] = false;
            }
        }
        Ok(Array2::from_shape_vec(grid.shape, mask).expect("one flag for each place"))
    }

    /// This padding, with the total length of an array of `shape`.
    pub(crate) fn fitted(self, shape: &[usize], lengths: &[usize]) -> Result<Self> {
        let &[first, second, ..] = shape else {
            return Err(Error::shape("padded", "with a time axis and a batch axis", shape));
        };
        let [steps, batch] = self.layout.order(first, second);
        let expected = format_args!("one for each of the {batch} sequences in {shape:?}");
        ensure(lengths.len() == batch, "lengths", expected, lengths.len())?;
        let total = self.total_length.unwrap_or(steps);
        ensure(total == steps, "total_length", format_args!("the {steps} of {shape:?}"), total)?;
        Ok(self.total_length(steps))
    }

    fn grid(self, lengths: &[usize]) -> Result<Grid<'_>> {
        let steps = self.total_length.unwrap_or_else(|| lengths.iter().copied().max().unwrap_or(0));
        if let Some(index) = lengths.iter().position(|&length| length > steps) {
            let expected = format!("at most the padded length {steps}");
            return Err(Error::invalid(format!("lengths[{index}]"), expected, lengths[index]));
        }
        let shape = self.layout.order(steps, lengths.len());
        check_size("a padded batch", &shape)?;
        Ok(Grid { padding: self, steps, shape, lengths })
    }
}

impl From<Layout> for Padding {
    fn from(layout: Layout) -> Self {
        Self::right(layout)
    }
}

/// Where the tokens of a padded batch lie.
struct Grid<'a> {
    padding: Padding,
    steps: usize,
    shape: [usize; 2],
    lengths: &'a [usize],
}

impl Grid<'_> {
    fn row(&self, sequence: usize, step: usize) -> usize {
        let skipped = if self.padding.left { self.steps - self.lengths[sequence] } else { 0 };
        let [outer, inner] = self.padding.layout.order(skipped + step, sequence);
        outer * self.shape[1] + inner
    }
}

impl<L: Arrangement> RowMap<L> {
    /// From a padded array of `shape` to a ragged batch. See [`pack_padded`].
    pub fn unpad(shape: &[usize], lengths: &[usize], padding: impl Into<Padding>) -> Result<Self> {
        let grid = padding.into().fitted(shape, lengths)?.grid(lengths)?;
        Self::by_token(&grid.shape, lengths, |sequence, step| grid.row(sequence, step))
    }
}

impl RowMap {
    /// From a ragged batch to a padded array. See [`pad_packed`].
    pub fn pad(from: &impl Arrangement, padding: impl Into<Padding>) -> Result<Self> {
        let grid = padding.into().grid(from.sizes())?;
        let mut rows = filled_with(&grid.shape, NO_ROW)?;
        for (sequence, &length) in from.sizes().iter().enumerate() {
            for step in 0..length {
                rows[grid.row(sequence, step)] = from.row(sequence, step);
            }
        }
        Ok(Self::new(&[Sequences::row_count(from)], &grid.shape, rows, Plain))
    }
}

/// Packs a padded `[T, B, ..]` or `[B, T, ..]` batch into `[N, ..]` rows. Lengths may be zero and in
/// any order. What the padding holds has no effect.
///
/// # Errors
/// If there are not B lengths, or one exceeds T.
pub fn pack_padded<T: Untracked>(
    padded: &T,
    lengths: &[usize],
    padding: impl Into<Padding>,
) -> Result<PackedSequence<T::Smaller>> {
    unpad(padded, lengths, padding.into())
}

/// As [`pack_padded`], laying the sequences end to end.
pub fn cat_padded<T: Untracked>(
    padded: &T,
    lengths: &[usize],
    padding: impl Into<Padding>,
) -> Result<CattedSequence<T::Smaller>> {
    unpad(padded, lengths, padding.into())
}

fn unpad<T: Untracked, L: Arrangement>(
    padded: &T,
    lengths: &[usize],
    padding: Padding,
) -> Result<Ragged<T::Smaller, L>> {
    let map = RowMap::<L>::unpad(padded.dims(), lengths, padding)?;
    Ok(map.ragged(padded.gather_smaller(&map)?))
}

/// Pads a packed or catted batch with `value`, to `[T, B, ..]` or `[B, T, ..]` in the caller's order.
///
/// # Errors
/// If a [total length](Padding::total_length) is shorter than a sequence.
pub fn pad_packed<T: Untracked, L: Arrangement>(
    batch: &Ragged<T, L>,
    padding: impl Into<Padding>,
    value: T::Element,
) -> Result<T::Larger> {
    batch.data().gather_larger(&RowMap::pad(batch.arrangement(), padding)?, value)
}
