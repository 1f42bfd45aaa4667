//! Sequences end to end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arrangement::running_totals;
use super::{Arrangement, Form, Ragged, Sealed, Sequences};
use crate::error::ensure;
use crate::indices::Indices;
use crate::{Error, Result};

/// A ragged batch with its sequences end to end.
///
/// ```
/// use packrnn::{Layout, cat_padded, ndarray::array};
///
/// let batch = cat_padded(&array![[1, 2, 0], [3, 4, 5]], &[2, 3], Layout::BatchFirst)?;
/// assert_eq!(batch.data(), array![1, 2, 3, 4, 5]); // [tokens]
/// assert_eq!(batch.arrangement().bounds(), [0, 2, 5]);
/// # Ok::<(), packrnn::Error>(())
/// ```
pub type CattedSequence<T> = Ragged<T, Offsets>;

/// The order of a [`CattedSequence`]'s rows: all of the first sequence, then all of the second, and so
/// on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredOffsets", into = "StoredOffsets")]
pub struct Offsets(Arc<OffsetTables>);

#[derive(Debug, PartialEq, Eq)]
struct OffsetTables {
    lengths: Vec<usize>,
    bounds: Indices,
}

#[derive(Serialize, Deserialize)]
struct StoredOffsets {
    lengths: Vec<usize>,
}

impl Offsets {
    /// From each sequence's first row and then the end of the last: PyTorch's `offsets` with
    /// `include_last_offset=True`.
    ///
    /// # Errors
    /// If the bounds do not start at 0, or fall.
    pub fn from_bounds(bounds: &[usize]) -> Result<Self> {
        let first = bounds.first().map_or("nothing".to_owned(), usize::to_string);
        ensure(bounds.first() == Some(&0), "offsets", "0 first", first)?;
        let lengths = bounds.windows(2).enumerate().map(|(index, pair)| {
            pair[1].checked_sub(pair[0]).ok_or_else(|| {
                let found = format!("{} after {} at position {}", pair[1], pair[0], index + 1);
                Error::invalid("offsets", "rising numbers up to the count of rows", found)
            })
        });
        Self::from_lengths(&lengths.collect::<Result<Vec<_>>>()?)
    }

    /// From each sequence's first row, the last running on to `rows`: PyTorch's plain `offsets`.
    ///
    /// # Errors
    /// If the starts do not begin at 0, fall, or pass `rows`.
    pub fn from_starts(starts: &[usize], rows: usize) -> Result<Self> {
        Self::from_bounds(&[starts, &[if starts.is_empty() { 0 } else { rows }]].concat())
    }

    /// The length of each sequence.
    pub fn lengths(&self) -> &[usize] {
        &self.0.lengths
    }

    /// Each sequence's first row, and then the count of rows.
    pub fn bounds(&self) -> &[usize] {
        &self.0.bounds
    }

    #[inline]
    pub(crate) fn range(&self, sequence: usize) -> std::ops::Range<usize> {
        self.bounds()[sequence]..self.bounds()[sequence + 1]
    }

    pub(super) fn bounds_table(&self) -> &Indices {
        &self.0.bounds
    }
}

impl Arrangement for Offsets {
    fn from_lengths(lengths: &[usize]) -> Result<Self> {
        let bounds = running_totals("lengths", lengths)?.into();
        Ok(Self(Arc::new(OffsetTables { lengths: lengths.to_vec(), bounds })))
    }
}

impl Sequences for Offsets {
    fn sizes(&self) -> &[usize] {
        self.lengths()
    }

    fn row_count(&self) -> usize {
        self.bounds()[self.lengths().len()]
    }

    #[inline]
    fn row(&self, sequence: usize, step: usize) -> usize {
        self.bounds()[sequence] + step
    }

    fn order(&self) -> Option<&[usize]> {
        None
    }

    fn shared(&self) -> Arc<dyn Sequences> {
        Arc::new(self.clone())
    }
}

impl TryFrom<StoredOffsets> for Offsets {
    type Error = Error;

    fn try_from(stored: StoredOffsets) -> Result<Self> {
        Self::from_lengths(&stored.lengths)
    }
}

impl From<Offsets> for StoredOffsets {
    fn from(offsets: Offsets) -> Self {
        Self { lengths: offsets.lengths().to_vec() }
    }
}

impl Sealed for Offsets {}

impl Form for Offsets {
    type Of<T> = Ragged<T, Self>;

    fn wrap<T>(&self, data: T) -> Ragged<T, Self> {
        Ragged::trusted(data, self.clone())
    }

    fn sequences(&self) -> Option<&dyn Sequences> {
        Some(self)
    }
}
