//! The forms that data can have: plain, or arranged so that each row holds one token.

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::error::{ensure, room_for};
use crate::warn::WarnOnce;
use crate::{Error, Result};

/// The most tokens, and the most sequences, in one batch.
const MAX_TOKENS: usize = 1 << 27;

/// Keeps other crates from implementing a trait. It is no part of the API.
pub trait Sealed {}

/// How data is wrapped: [`Plain`], or an [`Arrangement`].
pub trait Form: Clone + Sealed {
    /// `T` in this form.
    type Of<T>;

    #[doc(hidden)]
    fn wrap<T>(&self, data: T) -> Self::Of<T>;

    #[doc(hidden)]
    fn sequences(&self) -> Option<&dyn Sequences>;
}

/// The [`Form`] of data that is not ragged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plain;

impl Sealed for Plain {}

impl Form for Plain {
    type Of<T> = T;

    fn wrap<T>(&self, data: T) -> T {
        data
    }

    fn sequences(&self) -> Option<&dyn Sequences> {
        None
    }
}

/// What all arrangements can say, as a trait object. It is no part of the API.
pub trait Sequences: Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    #[doc(hidden)]
    fn sizes(&self) -> &[usize];
    #[doc(hidden)]
    fn row_count(&self) -> usize;
    #[doc(hidden)]
    fn row(&self, sequence: usize, step: usize) -> usize;
    /// The order of the sequences within a step, if rows go by step.
    #[doc(hidden)]
    fn order(&self) -> Option<&[usize]>;
    /// A clone that can be kept.
    #[doc(hidden)]
    fn shared(&self) -> Arc<dyn Sequences>;
}

/// An order of the rows of a ragged batch: [`Packing`](super::Packing) or [`Offsets`](super::Offsets). Clones are cheap.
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

/// As [`check_same_rows`], for an operation that also pairs a ragged batch with plain rows.
pub fn check_paired_rows(
    operation: &str,
    a: Option<&dyn Sequences>,
    b: Option<&dyn Sequences>,
) -> Result<()> {
    if let Some(ragged) = a.xor(b) {
        warn_of_plain_rows(operation, ragged);
    }
    check_same_rows(operation, a, b)
}

/// Plain rows usually come one sequence after another, and a pack's rows usually do not.
pub fn warn_of_plain_rows(operation: &str, ragged: &dyn Sequences) {
    static PLAIN_ROWS: WarnOnce = WarnOnce::new();

    if !is_end_to_end(ragged) {
        PLAIN_ROWS.warn(format_args!(
            "{operation} pairs plain rows with a pack in packed order: step 0 of every sequence, \
             then step 1, and so on. If the rows go one sequence after another, this shuffles them: \
             pack them too, as with `pack_padded` or `PackedSequence::from_slices`. If they are in \
             packed order, say so with `pack.in_packed_order(rows)`, or give `pack.data()` for the pack."
        ));
    }
}

/// Whether the rows are those of the first sequence, then those of the second, and so on.
fn is_end_to_end(ragged: &dyn Sequences) -> bool {
    let rows_of = |(sequence, &length)| (0..length).map(move |step| ragged.row(sequence, step));
    ragged.order().is_none()
        || ragged.sizes().iter().enumerate().flat_map(rows_of).eq(0..ragged.row_count())
}

/// Zero, and then the running totals.
pub(super) fn running_totals(argument: &str, sizes: &[usize]) -> Result<Vec<usize>> {
    let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
    ensure(
        total.max(sizes.len()) <= MAX_TOKENS,
        argument,
        format_args!("at most {MAX_TOKENS} entries with a sum of at most {MAX_TOKENS}"),
        format_args!("{} with a sum of {total}", sizes.len()),
    )?;
    let mut totals = room_for(&[sizes.len() + 1])?;
    totals.push(0);
    for size in sizes {
        totals.push(totals[totals.len() - 1] + size);
    }
    Ok(totals)
}
