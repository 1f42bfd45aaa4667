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
mod groups;
mod lists;
mod offsets;
mod packing;
mod padded;
mod ragged;
mod reduce;
mod row_map;
mod sequence_ops;
mod untracked;
mod window;

pub use arrangement::{Arrangement, Form, Plain};
pub use batch::{Batch, Either, Flags, Floats, Id, Ids, Join, Like};
pub use groups::Groups;
pub use offsets::{CattedSequence, Offsets};
pub use packing::{PackedSequence, Packing};
pub use padded::{Layout, Padding, cat_padded, pack_padded, pad_packed};
pub use ragged::{Data, Ragged};
pub use reduce::ReduceRecord;
pub use row_map::RowMap;
pub use untracked::Untracked;
pub use window::Window;

pub use crate::primitives::Reduction;

pub(crate) use arrangement::{
    Sealed, Sequences, check_paired_rows, check_same_rows, warn_of_plain_rows,
};
pub(crate) use batch::{check_ids, check_ids_into, plain_batch};
