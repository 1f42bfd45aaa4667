//! Batches of sequences of unequal length, held without padding.
//!
//! A [`PackedSequence`] orders its rows by time step, as recurrent layers want them, and a
//! [`CattedSequence`] lays its sequences end to end. Both are a [`Ragged`]: data, plus an
//! arrangement that says which row is which token. Sequences are always numbered in the caller's order.
//!
//! ```
//! use packrnn::{Layout, ndarray::array, pack_padded, pad_packed};
//!
//! let padded = array![[1, 2, 0], [3, 4, 5]];
//! let pack = pack_padded(&padded, &[2, 3], Layout::BatchFirst)?;
//! assert_eq!(pack.data(), array![3, 1, 4, 2, 5]);
//! assert_eq!(pack.batch_sizes(), [2, 2, 1]);
//! assert_eq!(pad_packed(&pack.reverse()?, Layout::BatchFirst, -1)?, array![[2, 1, -1], [5, 4, 3]]);
//! # Ok::<(), packrnn::Error>(())
//! ```

mod arrangement;
mod batch;
mod data;
mod groups;
mod padded;
mod ragged;
pub(crate) mod reduce;
mod row_map;
mod sequence_ops;

pub use arrangement::{Arrangement, Offsets, Packing};
pub use batch::{Batch, Either, Floats, Form, Id, Ids, Join, Like, Plain};
pub use data::{Data, Untracked};
pub use groups::Groups;
pub use padded::{Layout, Padding, cat_padded, pack_padded, pad_packed};
pub use ragged::{CattedSequence, PackedSequence, Ragged};
pub use reduce::{ReduceRecord, Reduction};
pub use row_map::RowMap;

pub(crate) use arrangement::{Sequences, check_same_rows};
pub(crate) use batch::{check_ids, plain_batch};

/// In a list of row numbers: no row.
pub(crate) const NO_ROW: usize = usize::MAX;

pub(crate) mod sealed {
    pub trait Sealed {}
}
