//! Rows sorted into groups: the basis of scatter and segment reductions, pooling and bags.

use super::{Arrangement, Ids, Offsets, Ragged, Sequences, check_ids};
use crate::indices::{Indices, NO_ROW, Segments};
use crate::{Error, Result};

/// A division of N rows into groups, to be [reduced](Self::reduce). Clones are cheap.
///
/// ```
/// use packrnn::{Groups, Reduction, ndarray::array};
///
/// let groups = Groups::by_index(&[2, 0, 2], 3)?;
/// assert_eq!(groups.offsets().bounds(), [0, 1, 1, 3]);
/// assert_eq!(groups.rows(), [1, 0, 2]);
/// let sums = groups.reduce(&array![1.0, 2.0, 4.0], Reduction::Sum)?;
/// assert_eq!(sums.values()?, [2.0, 0.0, 5.0]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Groups {
    offsets: Offsets,
    rows: Indices,
    source_rows: usize,
}

impl Groups {
    /// A scatter: row `n` goes to group `index[n]` of `count`.
    ///
    /// # Errors
    /// If `index` is not one-dimensional, or holds a number outside `0..count`.
    pub fn by_index<I: Ids + ?Sized>(index: &I, count: usize) -> Result<Self> {
        check_flat("index", index)?;
        Offsets::from_lengths(&[count])?;
        Self::by_owner(&check_ids("index", index, count, |_| false)?, count)
    }

    /// Segments: consecutive runs of `sizes` rows.
    ///
    /// # Errors
    /// As [`Arrangement::from_lengths`].
    pub fn by_sizes(sizes: &[usize]) -> Result<Self> {
        Self::by_sequence(&Offsets::from_lengths(sizes)?)
    }

    /// One group for each sequence of a ragged batch, in order of time.
    pub fn by_sequence(arrangement: &impl Arrangement) -> Result<Self> {
        Self::of_sequences(arrangement)
    }

    pub(crate) fn of_sequences(sequences: &dyn Sequences) -> Result<Self> {
        let (lengths, count) = (sequences.sizes(), sequences.row_count());
        let mut rows = Vec::with_capacity(count);
        match sequences.order() {
            None => rows.extend(0..count),
            Some(_) => {
                for (sequence, &length) in lengths.iter().enumerate() {
                    rows.extend((0..length).map(|step| sequences.row(sequence, step)));
                }
            }
        }
        Ok(Self::new(Offsets::from_lengths(lengths)?, rows, count))
    }

    /// One group for each word, and the words' arrangement. See [`Ragged::pool_words`].
    pub(crate) fn by_word<W: Ids, L: Arrangement>(words: &Ragged<W, L>) -> Result<(Self, L)> {
        check_flat("words", words)?;
        let mut owners = check_ids("words", words, i32::MAX as usize, |word| word < 0)?;
        let pieces = Self::by_sequence(words.arrangement())?;
        let sequences = 0..words.lengths().len();
        let count = |sequence| {
            let numbers = pieces.members(sequence).iter().map(|&row| owners[row].wrapping_add(1));
            numbers.max().unwrap_or(0)
        };
        let target = L::from_lengths(&sequences.clone().map(count).collect::<Vec<_>>())?;
        for sequence in sequences {
            for &row in pieces.members(sequence) {
                if owners[row] != NO_ROW {
                    owners[row] = target.row(sequence, owners[row]);
                }
            }
        }
        Ok((Self::by_owner(&owners, target.row_count())?, target))
    }

    /// A stable counting sort. Rows whose owner is [`NO_ROW`] join no group.
    pub(crate) fn by_owner(owners: &[usize], count: usize) -> Result<Self> {
        let owned = || owners.iter().enumerate().filter(|(_, owner)| **owner != NO_ROW);
        let mut sizes = vec![0; count];
        for (_, &owner) in owned() {
            sizes[owner] += 1;
        }
        let offsets = Offsets::from_lengths(&sizes)?;
        let (mut next, mut rows) = (offsets.bounds().to_vec(), vec![0; offsets.row_count()]);
        for (row, &owner) in owned() {
            rows[next[owner]] = row;
            next[owner] += 1;
        }
        Ok(Self::new(offsets, rows, owners.len()))
    }

    /// Groups that may have rows in common, which is fine for everything but a [`ReduceRecord`](super::ReduceRecord).
    pub(crate) fn new(offsets: Offsets, rows: Vec<usize>, source_rows: usize) -> Self {
        Self { offsets, rows: rows.into(), source_rows }
    }

    /// Where each group starts in [`Self::rows`].
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// The rows of the first group, then those of the second, and so on.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// The groups as operations take them.
    pub(crate) fn segments(&self) -> Segments<'_> {
        Segments { bounds: self.offsets.bounds_table(), rows: &self.rows }
    }

    pub(crate) fn count(&self) -> usize {
        self.offsets.lengths().len()
    }

    pub(crate) fn source_rows(&self) -> usize {
        self.source_rows
    }

    #[inline]
    pub(crate) fn members(&self, group: usize) -> &[usize] {
        self.segments().members(group)
    }
}

fn check_flat<I: Ids + ?Sized>(argument: &str, ids: &I) -> Result<()> {
    match ids.id_shape().as_slice() {
        [_] => Ok(()),
        shape => Err(Error::shape(argument, "[N]", shape)),
    }
}
