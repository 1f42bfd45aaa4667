//! Rows in order of time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arrangement::running_totals;
use super::{Arrangement, Data, Form, Ragged, Sealed, Sequences};
use crate::error::{ensure, room_for};
use crate::indices::Indices;
use crate::ops::recurrence::PackOrder;
use crate::{Error, Result};

/// A ragged batch with its rows in order of time, as PyTorch's `PackedSequence`.
///
/// Make one from separate sequences as below, or from a padded batch with [`pack_padded`](crate::pack_padded).
///
/// ```
/// use packrnn::PackedSequence;
/// use packrnn::ndarray::{Array2, array};
///
/// let ids = PackedSequence::from_slices([vec![1, 2], vec![3, 4, 5]])?;
/// assert_eq!(ids.data(), array![3, 1, 4, 2, 5]); // step 0 of both sequences, then step 1, then step 2
/// assert_eq!(ids.batch_sizes(), [2, 2, 1]);
///
/// let frames = PackedSequence::from_arrays(&[Array2::<f32>::ones((2, 8)), Array2::ones((3, 8))])?;
/// assert_eq!(frames.shape(), [5, 8]); // [tokens, features]
/// # Ok::<(), packrnn::Error>(())
/// ```
pub type PackedSequence<T> = Ragged<T, Packing>;

impl<T> PackedSequence<T> {
    /// How many sequences are live at each step.
    pub fn batch_sizes(&self) -> &[usize] {
        self.arrangement().batch_sizes()
    }

    /// The sequences from longest to shortest. Equal lengths keep their order.
    pub fn sorted_indices(&self) -> &[usize] {
        self.arrangement().sorted_indices()
    }

    /// Each sequence's place in [`Self::sorted_indices`].
    pub fn unsorted_indices(&self) -> &[usize] {
        self.arrangement().unsorted_indices()
    }

    /// Makes a pack of `rows` that are in this pack's order already, as is the `data` of PyTorch's
    /// `PackedSequence`. A loss pairs it with this pack without a warning.
    ///
    /// ```
    /// use packrnn::{Loss, PackedSequence, Tape, ndarray::array};
    ///
    /// let predictions = PackedSequence::from_slices([vec![1.0], vec![2.0, 3.0]])?;
    /// let targets = predictions.in_packed_order(array![2.0, 1.0, 3.0])?;
    /// let loss = Tape::inference().squared_error(&predictions, &targets, Loss::Sum)?;
    /// assert_eq!(loss.item()?, 0.0);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless there is one row for each token.
    pub fn in_packed_order<U: Data>(&self, rows: U) -> Result<PackedSequence<U>> {
        Ragged::new(rows, self.arrangement().clone())
    }
}

/// For each `n` from 0, how many of the `falling` numbers exceed `n`. It turns sorted lengths into
/// batch sizes, and back.
fn count_above(falling: &[usize]) -> Result<Vec<usize>> {
    let mut counts = room_for(&[falling.first().copied().unwrap_or(0)])?;
    for (index, &number) in falling.iter().enumerate().rev() {
        counts.resize(number, index + 1);
    }
    Ok(counts)
}

/// The order of a pack's rows, which is by time step: step 0 of every sequence, longest first, then
/// step 1, and so on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredPacking", into = "StoredPacking")]
pub struct Packing(Arc<PackingTables>);

#[derive(Debug, PartialEq, Eq)]
struct PackingTables {
    lengths: Vec<usize>,
    batch_sizes: Vec<usize>,
    step_offsets: Indices,
    sorted_indices: Indices,
    unsorted_indices: Indices,
}

#[derive(Serialize, Deserialize)]
struct StoredPacking {
    batch_sizes: Vec<usize>,
    sorted_indices: Vec<usize>,
}

impl Packing {
    /// A packing from the fields of PyTorch's `PackedSequence`. Without `sorted_indices` the
    /// sequences are in order of falling length. Indices beyond `batch_sizes[0]` are empty sequences.
    ///
    /// # Errors
    /// If the sizes rise or hold a zero, or the indices are too few or no permutation.
    pub fn new(batch_sizes: &[usize], sorted_indices: Option<&[usize]>) -> Result<Self> {
        let step_offsets = running_totals("batch_sizes", batch_sizes)?;
        for (step, &size) in batch_sizes.iter().enumerate() {
            let most = batch_sizes[step.saturating_sub(1)];
            let found = format_args!("{size} at step {step}");
            ensure(
                size > 0 && size <= most,
                "batch_sizes",
                "positive sizes that never rise",
                found,
            )?;
        }
        let live = batch_sizes.first().copied().unwrap_or(0);
        let sorted_indices = sorted_indices.map_or_else(|| (0..live).collect(), <[usize]>::to_vec);
        let count = sorted_indices.len();
        ensure(count >= live, "sorted_indices", format_args!("at least {live} indices"), count)?;
        let mut unsorted_indices = vec![count; count];
        for (rank, &index) in sorted_indices.iter().enumerate() {
            ensure(
                unsorted_indices.get(index) == Some(&count),
                "sorted_indices",
                format_args!("a permutation of 0..{count}"),
                format_args!("{index} at position {rank}"),
            )?;
            unsorted_indices[index] = rank;
        }
        let by_rank = count_above(batch_sizes)?;
        let lengths =
            unsorted_indices.iter().map(|&rank| by_rank.get(rank).copied().unwrap_or(0)).collect();
        let mut own_batch_sizes = room_for(&[batch_sizes.len()])?;
        own_batch_sizes.extend_from_slice(batch_sizes);
        Ok(Self(Arc::new(PackingTables {
            lengths,
            batch_sizes: own_batch_sizes,
            step_offsets: step_offsets.into(),
            sorted_indices: sorted_indices.into(),
            unsorted_indices: unsorted_indices.into(),
        })))
    }

    /// The length of each sequence, in the caller's order.
    pub fn lengths(&self) -> &[usize] {
        &self.0.lengths
    }

    /// How many sequences are live at each step.
    pub fn batch_sizes(&self) -> &[usize] {
        &self.0.batch_sizes
    }

    /// The first row of each step, and then the count of rows.
    pub fn step_offsets(&self) -> &[usize] {
        &self.0.step_offsets
    }

    /// The sequences from longest to shortest. Equal lengths keep their order.
    pub fn sorted_indices(&self) -> &[usize] {
        &self.0.sorted_indices
    }

    /// Each sequence's place in [`Self::sorted_indices`].
    pub fn unsorted_indices(&self) -> &[usize] {
        &self.0.unsorted_indices
    }

    /// What a recurrent layer needs of it.
    pub(crate) fn tables(&self) -> PackOrder {
        PackOrder {
            step_offsets: self.0.step_offsets.clone(),
            sorted: self.0.sorted_indices.clone(),
            unsorted: self.0.unsorted_indices.clone(),
        }
    }
}

impl Arrangement for Packing {
    fn from_lengths(lengths: &[usize]) -> Result<Self> {
        running_totals("lengths", lengths)?;
        let mut order: Vec<_> = (0..lengths.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(lengths[index]));
        let falling: Vec<_> = order.iter().map(|&index| lengths[index]).collect();
        Self::new(&count_above(&falling)?, Some(&order))
    }
}

impl Sequences for Packing {
    fn sizes(&self) -> &[usize] {
        self.lengths()
    }

    fn row_count(&self) -> usize {
        self.step_offsets()[self.batch_sizes().len()]
    }

    #[inline]
    fn row(&self, sequence: usize, step: usize) -> usize {
        self.step_offsets()[step] + self.unsorted_indices()[sequence]
    }

    fn order(&self) -> Option<&[usize]> {
        Some(self.sorted_indices())
    }

    fn shared(&self) -> Arc<dyn Sequences> {
        Arc::new(self.clone())
    }
}

impl TryFrom<StoredPacking> for Packing {
    type Error = Error;

    fn try_from(stored: StoredPacking) -> Result<Self> {
        Self::new(&stored.batch_sizes, Some(&stored.sorted_indices))
    }
}

impl From<Packing> for StoredPacking {
    fn from(packing: Packing) -> Self {
        Self {
            batch_sizes: packing.batch_sizes().to_vec(),
            sorted_indices: packing.sorted_indices().to_vec(),
        }
    }
}

impl Sealed for Packing {}

impl Form for Packing {
    type Of<T> = Ragged<T, Self>;

    fn wrap<T>(&self, data: T) -> Ragged<T, Self> {
        Ragged::trusted(data, self.clone())
    }

    fn sequences(&self) -> Option<&dyn Sequences> {
        Some(self)
    }
}
