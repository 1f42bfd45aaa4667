//! To and from lists of sequences.

use ndarray::{Array, Array1, ArrayBase, Axis, RemoveAxis, Slice};

use super::{Arrangement, Offsets, Ragged, RowMap, Untracked};
use crate::{Error, Result};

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
        let map = RowMap::<Offsets>::convert(self.arrangement())?;
        let data = self.data().gather(&map, None)?;
        let sequence = |index| data.slice_axis(Axis(0), Slice::from(map.target().range(index)));
        Ok((0..self.lengths().len()).map(|index| sequence(index).to_owned()).collect())
    }
}
