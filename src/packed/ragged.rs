//! Data together with its arrangement.

use ndarray::{Array, Array1, ArrayBase, Axis, RemoveAxis, Slice};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Arrangement, Data, Offsets, Packing, RowMap, Untracked};
use crate::{Error, Result};

/// A batch of sequences of unequal length: `[N, ..]` data with one row for each of its N tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ragged<T, L> {
    data: T,
    arrangement: L,
}

/// A ragged batch with its rows in order of time, as PyTorch's `PackedSequence`.
pub type PackedSequence<T> = Ragged<T, Packing>;

/// A ragged batch with its sequences end to end.
pub type CattedSequence<T> = Ragged<T, Offsets>;

impl<T, L: Arrangement> Ragged<T, L> {
    /// Pairs data with an arrangement.
    ///
    /// # Errors
    /// Unless the data has one row for each token.
    pub fn new(data: T, arrangement: L) -> Result<Self>
    where
        T: Data,
    {
        let rows = arrangement.row_count();
        if data.dims().first() != Some(&rows) {
            return Err(Error::shape("ragged data", format!("[{rows}, ..]"), data.dims()));
        }
        Ok(Self { data, arrangement })
    }

    pub(crate) fn trusted(data: T, arrangement: L) -> Self {
        Self { data, arrangement }
    }

    /// The rows of all sequences.
    pub fn data(&self) -> &T {
        &self.data
    }

    /// Gives up the rows.
    pub fn into_data(self) -> T {
        self.data
    }

    /// Which row is which token.
    pub fn arrangement(&self) -> &L {
        &self.arrangement
    }

    /// The length of each sequence, in the caller's order.
    pub fn lengths(&self) -> &[usize] {
        self.arrangement.sizes()
    }

    /// The shape of the data, `[N, ..]`.
    pub fn shape(&self) -> &[usize]
    where
        T: Data,
    {
        self.data.dims()
    }

    /// The sum of the lengths.
    pub fn tokens(&self) -> usize {
        self.arrangement.row_count()
    }

    /// The same sequences with data computed from this batch's.
    ///
    /// # Errors
    /// If `f` changes the count of rows.
    pub fn map<U: Data>(&self, f: impl FnOnce(&T) -> U) -> Result<Ragged<U, L>> {
        self.try_map(|data| Ok(f(data)))
    }

    /// As [`Self::map`], for an `f` that can fail: a function of your own on a tape's values, say.
    pub fn try_map<U: Data>(&self, f: impl FnOnce(&T) -> Result<U>) -> Result<Ragged<U, L>> {
        Ragged::new(f(&self.data)?, self.arrangement.clone())
    }
}

impl<T> PackedSequence<T> {
    /// How many sequences are live at each step.
    pub fn batch_sizes(&self) -> &[usize] {
        self.arrangement.batch_sizes()
    }

    /// The sequences from longest to shortest. Equal lengths keep their order.
    pub fn sorted_indices(&self) -> &[usize] {
        self.arrangement.sorted_indices()
    }

    /// Each sequence's place in [`Self::sorted_indices`].
    pub fn unsorted_indices(&self) -> &[usize] {
        self.arrangement.unsorted_indices()
    }
}

impl<A: Clone, L: Arrangement> Ragged<Array1<A>, L> {
    /// From a list of sequences of single elements, such as a `Vec<Vec<u32>>` of ids.
    ///
    /// # Errors
    /// As [`Arrangement::from_lengths`].
    pub fn from_slices<S: AsRef<[A]>>(sequences: impl IntoIterator<Item = S>) -> Result<Self> {
        let (mut values, mut lengths) = (Vec::new(), Vec::new());
        for sequence in sequences {
            values.extend_from_slice(sequence.as_ref());
            lengths.push(sequence.as_ref().len());
        }
        Ragged::new(Array1::from(values), Offsets::from_lengths(&lengths)?)?.convert()
    }
}

impl<A: Clone, D: RemoveAxis, L: Arrangement> Ragged<Array<A, D>, L> {
    /// From a list of `[length, ..]` arrays.
    ///
    /// # Errors
    /// If their trailing axes differ.
    pub fn from_arrays<S: ndarray::Data<Elem = A>>(sequences: &[ArrayBase<S, D>]) -> Result<Self> {
        let data = match sequences {
            [] => Array::from_shape_vec(D::zeros(D::NDIM.unwrap_or(1)), Vec::new())
                .map_err(|error| Error::invalid("sequences", "arrays with a time axis", error))?,
            _ => Untracked::concatenate_parts(&sequences.iter().collect::<Vec<_>>(), 0)?,
        };
        let lengths: Vec<_> = sequences.iter().map(|sequence| sequence.shape()[0]).collect();
        Ragged::new(data, Offsets::from_lengths(&lengths)?)?.convert()
    }

    /// One `[length, ..]` array for each sequence.
    pub fn to_arrays(&self) -> Result<Vec<Array<A, D>>> {
        let map = RowMap::<Offsets>::convert(&self.arrangement)?;
        let data = self.data.gather(&map, None)?;
        let sequence = |index| data.slice_axis(Axis(0), Slice::from(map.target().range(index)));
        Ok((0..self.lengths().len()).map(|index| sequence(index).to_owned()).collect())
    }
}

impl<'de, T, L> Deserialize<'de> for Ragged<T, L>
where
    T: Data + Deserialize<'de>,
    L: Arrangement + Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "Ragged")]
        struct Unchecked<T, L> {
            data: T,
            arrangement: L,
        }
        let Unchecked { data, arrangement } = Unchecked::deserialize(deserializer)?;
        Self::new(data, arrangement).map_err(serde::de::Error::custom)
    }
}
