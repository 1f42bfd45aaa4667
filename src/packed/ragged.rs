//! Data together with its arrangement.

use ndarray::{ArrayBase, Dimension};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Arrangement, Sealed};
use crate::{Error, Result, Tensor};

/// The data of a ragged batch, with one row per token: an ndarray of any element type, a
/// [`Tensor`] or a [`Var`](crate::Var).
pub trait Data: Sealed {
    #[doc(hidden)]
    fn dims(&self) -> &[usize];
}

impl Data for Tensor {
    fn dims(&self) -> &[usize] {
        self.shape()
    }
}

impl<S: ndarray::Data, D: Dimension> Data for ArrayBase<S, D> {
    fn dims(&self) -> &[usize] {
        self.shape()
    }
}

/// A batch of sequences of unequal length: `[N, ..]` data with one row for each of its N tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ragged<T, L> {
    data: T,
    arrangement: L,
}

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
