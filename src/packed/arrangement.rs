//! Which row holds which token.

use std::fmt::Debug;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Form, Ragged};
use crate::error::ensure;
use crate::{Error, Result};

/// The most tokens, and the most sequences, in one batch.
const MAX_TOKENS: usize = 1 << 27;

/// What all arrangements can say, as a trait object. It is no part of the API.
pub trait Sequences: Debug + Send + Sync {
    #[doc(hidden)]
    fn sizes(&self) -> &[usize];
    #[doc(hidden)]
    fn row_count(&self) -> usize;
    #[doc(hidden)]
    fn row(&self, sequence: usize, step: usize) -> usize;
    /// The order of the sequences within a step, if rows go by step.
    #[doc(hidden)]
    fn order(&self) -> Option<&[usize]>;
}

/// An order of the rows of a ragged batch: [`Packing`] or [`Offsets`]. Clones are cheap.
#[diagnostic::on_unimplemented(note = "this needs a ragged batch, as from `pack_padded`")]
pub trait Arrangement: Form + Sequences + PartialEq + 'static {
    /// The arrangement of sequences of these lengths, which may be zero and in any order.
    ///
    /// # Errors
    /// If there are more than 2<sup>27</sup> tokens or sequences.
    fn from_lengths(lengths: &[usize]) -> Result<Self>;
}

/// Refuses two ragged batches whose rows are not the same tokens.
pub fn check_same_rows(
    operation: &str,
    a: Option<&dyn Sequences>,
    b: Option<&dyn Sequences>,
) -> Result<()> {
    let Some((a, b)) = a.zip(b).filter(|(a, b)| a.sizes() != b.sizes() || a.order() != b.order())
    else {
        return Ok(());
    };
    let describe = |side: &dyn Sequences| match side.order() {
        Some(order) => format!("lengths {:?} packed in the order {order:?}", side.sizes()),
        None => format!("lengths {:?} end to end", side.sizes()),
    };
    Err(Error::invalid(operation, format!("both sides to have {}", describe(a)), describe(b)))
}

/// Zero, and then the running totals.
fn running_totals(argument: &str, sizes: &[usize]) -> Result<Vec<usize>> {
    let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
    ensure(
        total.max(sizes.len()) <= MAX_TOKENS,
        argument,
        format_args!("at most {MAX_TOKENS} entries with a sum of at most {MAX_TOKENS}"),
        format_args!("{} with a sum of {total}", sizes.len()),
    )?;
    let mut totals = Vec::with_capacity(sizes.len() + 1);
    totals.push(0);
    sizes.iter().for_each(|size| totals.push(totals[totals.len() - 1] + size));
    Ok(totals)
}

/// For each `n` from 0, how many of the `falling` numbers exceed `n`. It turns sorted lengths into
/// batch sizes, and back.
fn count_above(falling: &[usize]) -> Vec<usize> {
    let mut counts = Vec::new();
    for (index, &number) in falling.iter().enumerate().rev() {
        counts.resize(number, index + 1);
    }
    counts
}

/// Rows by time step: step 0 of every sequence, longest first, then step 1, and so on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredPacking", into = "StoredPacking")]
pub struct Packing(Arc<PackingTables>);

#[derive(Debug, PartialEq, Eq)]
struct PackingTables {
    lengths: Vec<usize>,
    batch_sizes: Vec<usize>,
    step_offsets: Vec<usize>,
    sorted_indices: Vec<usize>,
    unsorted_indices: Vec<usize>,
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
        let by_rank = count_above(batch_sizes);
        let lengths =
            unsorted_indices.iter().map(|&rank| by_rank.get(rank).copied().unwrap_or(0)).collect();
        let batch_sizes = batch_sizes.to_vec();
        Ok(Self(Arc::new(PackingTables {
            lengths,
            batch_sizes,
            step_offsets,
            sorted_indices,
            unsorted_indices,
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
}

impl Arrangement for Packing {
    fn from_lengths(lengths: &[usize]) -> Result<Self> {
        running_totals("lengths", lengths)?;
        let mut order: Vec<_> = (0..lengths.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(lengths[index]));
        let falling: Vec<_> = order.iter().map(|&index| lengths[index]).collect();
        Self::new(&count_above(&falling), Some(&order))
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

/// Rows by sequence: all of the first, then all of the second, and so on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredOffsets", into = "StoredOffsets")]
pub struct Offsets(Arc<OffsetTables>);

#[derive(Debug, PartialEq, Eq)]
struct OffsetTables {
    lengths: Vec<usize>,
    bounds: Vec<usize>,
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

    /// The sequence of each row.
    pub(crate) fn owners(&self) -> Vec<usize> {
        let lengths = self.lengths().iter().enumerate();
        lengths.flat_map(|(sequence, &length)| std::iter::repeat_n(sequence, length)).collect()
    }
}

impl Arrangement for Offsets {
    fn from_lengths(lengths: &[usize]) -> Result<Self> {
        let bounds = running_totals("lengths", lengths)?;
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

macro_rules! ragged_forms {
    ($($arrangement:ty),*) => {$(
        impl super::sealed::Sealed for $arrangement {}

        impl Form for $arrangement {
            type Of<T> = Ragged<T, Self>;

            fn wrap<T>(&self, data: T) -> Ragged<T, Self> {
                Ragged::trusted(data, self.clone())
            }

            fn sequences(&self) -> Option<&dyn Sequences> {
                Some(self)
            }
        }
    )*};
}
ragged_forms!(Packing, Offsets);
