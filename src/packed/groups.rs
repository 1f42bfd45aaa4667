//! Rows sorted into groups: the basis of scatter and segment reductions, pooling and bags.

use super::{
    Arrangement, Batch, Form, Ids, Offsets, Ragged, Sequences, check_ids, warn_of_plain_rows,
};
use crate::error::{filled_with, room_for};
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
#[derive(Clone, Debug, Eq)]
pub struct Groups {
    offsets: Offsets,
    rows: Indices,
    source_rows: usize,
    /// Whether the groups were made from a pack, and so number the rows in packed order.
    is_for_a_pack: bool,
}

impl PartialEq for Groups {
    fn eq(&self, other: &Self) -> bool {
        self.offsets == other.offsets
            && self.rows == other.rows
            && self.source_rows == other.source_rows
    }
}

impl Groups {
    /// A scatter: row `n` goes to group `index[n]` of `count`.
    ///
    /// # Errors
    /// If `index` is not one-dimensional, or holds a number outside `0..count`.
    pub fn by_index<I: Ids + ?Sized>(index: &I, count: usize) -> Result<Self> {
        check_flat("index", index)?;
        Offsets::from_lengths(&[count])?;
        let groups = Self::by_owner(&check_ids("index", index, count, |_| false)?, count)?;
        Ok(groups.made_for(index.form().sequences()))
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
        let mut rows = room_for(&[count])?;
        match sequences.order() {
            None => rows.extend(0..count),
            Some(_) => {
                for (sequence, &length) in lengths.iter().enumerate() {
                    rows.extend((0..length).map(|step| sequences.row(sequence, step)));
                }
            }
        }
        Ok(Self::new(Offsets::from_lengths(lengths)?, rows, count).made_for(Some(sequences)))
    }

    /// The same groups, with the rows of each in the opposite order.
    pub(crate) fn reversed(&self) -> Self {
        let backwards = |group| self.members(group).iter().rev().copied();
        Self { rows: (0..self.count()).flat_map(backwards).collect(), ..self.clone() }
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
        let groups = Self::by_owner(&owners, target.row_count())?;
        Ok((groups.made_for(Some(words.arrangement())), target))
    }

    /// A stable counting sort. Rows whose owner is [`NO_ROW`] join no group.
    pub(crate) fn by_owner(owners: &[usize], count: usize) -> Result<Self> {
        let owned = || owners.iter().enumerate().filter(|(_, owner)| **owner != NO_ROW);
        let mut sizes = filled_with(&[count], 0)?;
        for (_, &owner) in owned() {
            sizes[owner] += 1;
        }
        let offsets = Offsets::from_lengths(&sizes)?;
        let (mut next, mut rows) =
            (offsets.bounds().to_vec(), filled_with(&[offsets.row_count()], 0)?);
        for (row, &owner) in owned() {
            rows[next[owner]] = row;
            next[owner] += 1;
        }
        Ok(Self::new(offsets, rows, owners.len()))
    }

    /// As [`Self::by_owner`], with groups only for the owners that occur, which it returns in rising
    /// order. So its cost does not depend on how many other owners there are.
    pub(crate) fn by_used_owner(
        owners: impl ExactSizeIterator<Item = usize>,
    ) -> Result<(Indices, Self)> {
        let source_rows = owners.len();
        // Both numbers fit in 32 bits.
        let owned = owners.enumerate().filter(|&(_, owner)| owner != NO_ROW);
        let mut pairs: Vec<_> = owned.map(|(row, owner)| (owner as u32, row as u32)).collect();
        radsort::sort_by_key(&mut pairs, |&(owner, _)| owner);
        let (mut used, mut sizes) = (Vec::new(), Vec::new());
        for same in pairs.chunk_by(|a, b| a.0 == b.0) {
            used.push(same[0].0 as usize);
            sizes.push(same.len());
        }
        let rows = pairs.iter().map(|&(_, row)| row as usize).collect();
        Ok((used.into(), Self::new(Offsets::from_lengths(&sizes)?, rows, source_rows)))
    }

    /// Groups that may have rows in common, which is fine for everything but a [`ReduceRecord`](super::ReduceRecord).
    pub(crate) fn new(offsets: Offsets, rows: Vec<usize>, source_rows: usize) -> Self {
        Self { offsets, rows: rows.into(), source_rows, is_for_a_pack: false }
    }

    fn made_for(self, sequences: Option<&dyn Sequences>) -> Self {
        Self { is_for_a_pack: sequences.is_some_and(|ragged| ragged.order().is_some()), ..self }
    }

    /// Warns if `x` is a pack, and these groups were made for plain rows.
    pub(crate) fn warn_of_another_order(&self, x: &impl Batch) {
        if let Some(ragged) = x.form().sequences().filter(|_| !self.is_for_a_pack) {
            warn_of_plain_rows("reduce", ragged);
        }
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
