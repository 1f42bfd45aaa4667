//! Operations on each sequence of a ragged batch. [`Tape`](crate::Tape) has the same ones.

use super::{
    Arrangement, Floats, Groups, Ids, Ragged, ReduceRecord, Reduction, RowMap, Untracked,
    check_same_rows,
};
use crate::{Error, Recorded, Result, Tensor};

impl<T: Untracked, L: Arrangement> Ragged<T, L> {
    fn apply<M: Arrangement>(&self, map: &RowMap<M>) -> Result<Ragged<T::Owned, M>> {
        Ok(map.ragged(self.data().gather(map, None)?))
    }

    /// The same sequences in another arrangement: packed from catted, or the reverse.
    pub fn convert<M: Arrangement>(&self) -> Result<Ragged<T::Owned, M>> {
        self.apply(&RowMap::convert(self.arrangement())?)
    }

    /// `[B, ..]`: each sequence's first row, or zeros for an empty one.
    pub fn first(&self) -> Result<T::Owned>
    where
        T::Element: Default,
    {
        self.data().gather(&RowMap::first(self.arrangement()), Some(Default::default()))
    }

    /// `[B, ..]`: each sequence's last row, or zeros for an empty one.
    pub fn last(&self) -> Result<T::Owned>
    where
        T::Element: Default,
    {
        self.data().gather(&RowMap::last(self.arrangement()), Some(Default::default()))
    }

    /// Each sequence backwards.
    pub fn reverse(&self) -> Result<Ragged<T::Owned, L>> {
        self.apply(&RowMap::reverse(self.arrangement()))
    }

    /// Each sequence moved `shift` steps later, wrapping round at its own length.
    pub fn roll(&self, shift: isize) -> Result<Ragged<T::Owned, L>> {
        self.apply(&RowMap::roll(self.arrangement(), shift))
    }

    /// Each sequence moved `steps` later, or earlier if that is negative. It keeps its length, and zeros
    /// fill the gap.
    pub fn shift(&self, steps: isize) -> Result<Ragged<T::Owned, L>>
    where
        T::Element: Default,
    {
        let map = RowMap::shift(self.arrangement(), steps);
        Ok(map.ragged(self.data().gather(&map, Some(Default::default()))?))
    }

    /// The first `most` steps of each sequence.
    pub fn truncate(&self, most: usize) -> Result<Ragged<T::Owned, L>> {
        self.apply(&RowMap::truncate(self.arrangement(), most)?)
    }

    /// Each sequence without its first `front` and last `back` steps. `trim(0, 1)` and `trim(1, 0)`
    /// are a language model's inputs and targets.
    pub fn trim(&self, front: usize, back: usize) -> Result<Ragged<T::Owned, L>> {
        self.apply(&RowMap::trim(self.arrangement(), front, back)?)
    }

    /// The given sequences, in that order and as often as they are named.
    ///
    /// # Errors
    /// If an index is not below the batch size.
    pub fn select(&self, indices: &[usize]) -> Result<Ragged<T::Owned, L>> {
        self.apply(&RowMap::select(self.arrangement(), indices)?)
    }

    /// Consecutive shards of `counts` sequences each.
    ///
    /// # Errors
    /// Unless the counts add up to the batch size.
    pub fn split(&self, counts: &[usize]) -> Result<Vec<Ragged<T::Owned, L>>> {
        RowMap::split(self.arrangement(), counts)?.iter().map(|map| self.apply(map)).collect()
    }

    /// The sequences of all `parts` in one batch.
    ///
    /// # Errors
    /// If there are no parts, or their trailing axes differ.
    pub fn join<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Result<Ragged<T::Owned, L>>
    where
        T: 'a,
        T::Owned: Untracked<Owned = T::Owned>,
    {
        let parts = Vec::from_iter(parts);
        let map = RowMap::join(&parts.iter().map(|part| part.arrangement()).collect::<Vec<_>>())?;
        let rows =
            T::concatenate_parts(&parts.iter().map(|part| part.data()).collect::<Vec<_>>(), 0)?;
        Ok(map.ragged(rows.gather(&map, None)?))
    }

    /// Each sequence, followed by the one of the same number in `other`.
    ///
    /// # Errors
    /// If the batches differ in their counts of sequences, or in their trailing axes.
    pub fn join_in_time(&self, other: &Self) -> Result<Ragged<T::Owned, L>>
    where
        T::Owned: Untracked<Owned = T::Owned>,
    {
        let map = RowMap::join_in_time(self.arrangement(), other.arrangement())?;
        Ok(map.ragged(T::concatenate_parts(&[self.data(), other.data()], 0)?.gather(&map, None)?))
    }

    /// Each token's features in this batch, then in `other`, along the last axis.
    ///
    /// # Errors
    /// If the batches differ in lengths or order, or the data has no axis of features.
    pub fn join_features(&self, other: &Self) -> Result<Ragged<T::Owned, L>> {
        check_same_rows("join_features", Some(self.arrangement()), Some(other.arrangement()))?;
        let axis = self.data().dims().len() - 1;
        if axis == 0 {
            return Err(Error::shape("join_features", "[N, .., features]", self.data().dims()));
        }
        let data = T::concatenate_parts(&[self.data(), other.data()], axis)?;
        Ok(Ragged::trusted(data, self.arrangement().clone()))
    }
}

impl<T: Floats, L: Arrangement> Ragged<T, L> {
    /// The same batch with its data on `device`. See [`Tensor::to_device`].
    pub fn to_device(&self, device: &crate::Device) -> Result<Ragged<Tensor, L>> {
        Ok(Ragged::trusted(self.tensor().to_device(device)?, self.arrangement().clone()))
    }

    /// `[B, ..]`: each sequence reduced over time.
    pub fn pool(&self, reduction: Reduction) -> Result<Tensor> {
        Groups::by_sequence(self.arrangement())?.reduce(&self.tensor(), reduction)
    }

    /// Pools word pieces into words, given each piece's word number within its own sequence.
    ///
    /// A negative number marks a piece, such as `[CLS]`, that belongs to no word. A sequence has as
    /// many words as its highest number says.
    ///
    /// # Errors
    /// If `words` has other lengths or trailing axes, or numbers more than 2<sup>27</sup> words.
    pub fn pool_words<W: Ids>(
        &self,
        words: &Ragged<W, L>,
        reduction: Reduction,
    ) -> Result<Ragged<Tensor, L>> {
        Ok(self.pool_words_train(words, reduction)?.output)
    }

    /// As [`Self::pool_words`], with a record for the backward pass.
    pub fn pool_words_train<W: Ids>(
        &self,
        words: &Ragged<W, L>,
        reduction: Reduction,
    ) -> Result<Recorded<Ragged<Tensor, L>, ReduceRecord>> {
        check_same_rows("pool_words", Some(self.arrangement()), Some(words.arrangement()))?;
        let (groups, arrangement) = Groups::by_word(words)?;
        let Recorded { output, record } = groups.reduce_train(self, reduction)?;
        Ok(Recorded { output: Ragged::trusted(output, arrangement), record })
    }
}
