//! The traits that let one function take a plain array or a ragged batch, and answer in kind.

use ndarray::{ArrayBase, ArrayViewD, Dimension};

use super::{Arrangement, Form, Plain, Ragged, Sealed, Sequences};
use crate::indices::NO_ROW;
use crate::{Error, Result, Tensor};

/// Data in some [`Form`].
#[diagnostic::on_unimplemented(note = "an `Expression` goes through `tape.eval` first")]
pub trait Batch: Sealed {
    /// Whether it is ragged, and how.
    type Form: Form;

    #[doc(hidden)]
    fn form(&self) -> &Self::Form;
}

/// `T` in the form of `X`: a `PackedSequence<T>` if `X` is a pack, and just `T` if `X` is plain.
pub type Like<X, T> = <<X as Batch>::Form as Form>::Of<T>;

/// `T` in the form of whichever of `A` and `B` is ragged.
pub type Either<A, B, T> = <<<A as Batch>::Form as Join<<B as Batch>::Form>>::Form as Form>::Of<T>;

/// Forms that can meet in one operation: equal ones, or any with [`Plain`].
pub trait Join<Other>: Form {
    /// The form of the result.
    type Form: Form;

    #[doc(hidden)]
    fn join<'a>(&'a self, other: &'a Other) -> &'a Self::Form;
}

impl<F: Form> Join<F> for Plain {
    type Form = F;

    fn join<'a>(&'a self, other: &'a F) -> &'a F {
        other
    }
}

impl<L: Arrangement> Join<Plain> for L {
    type Form = L;

    fn join<'a>(&'a self, _: &'a Plain) -> &'a L {
        self
    }
}

impl<L: Arrangement> Join<L> for L {
    type Form = L;

    fn join<'a>(&'a self, _: &'a L) -> &'a L {
        self
    }
}

/// Float input to a layer: a [`Tensor`], an ndarray of f32 (which is copied), one f32, or a ragged
/// batch of those.
#[diagnostic::on_unimplemented(note = "a `Var` goes to the tape's method, such as `tape.linear`")]
pub trait Floats: Batch {
    #[doc(hidden)]
    fn tensor(&self) -> Tensor;

    #[doc(hidden)]
    fn with_view(&self, read: impl FnOnce(ArrayViewD<f32>) -> Result<()>) -> Result<()> {
        read(self.tensor().view()?)
    }
}

/// An integer type that can hold ids.
pub trait Id: Copy + Sealed {
    #[doc(hidden)]
    fn widen(self) -> i128;
}

macro_rules! ids {
    ($($integer:ty),*) => {$(
        impl Sealed for $integer {}

        impl Id for $integer {
            #[inline]
            fn widen(self) -> i128 {
                self as i128
            }
        }
    )*};
}
ids!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

/// Ids or labels: an ndarray of any shape, a vector, slice or array of any [`Id`] type, or a ragged
/// batch of those.
pub trait Ids: Batch {
    #[doc(hidden)]
    fn id_shape(&self) -> Vec<usize>;

    #[doc(hidden)]
    fn each_id(&self) -> impl Iterator<Item = i128>;
}

/// An ndarray of `bool`, or a ragged batch of one.
pub trait Flags: Batch {
    #[doc(hidden)]
    fn flags(&self) -> ArrayViewD<'_, bool>;
}

impl<S: ndarray::Data<Elem = bool>, D: Dimension> Flags for ArrayBase<S, D> {
    fn flags(&self) -> ArrayViewD<'_, bool> {
        self.view().into_dyn()
    }
}

impl<T: Flags, L: Arrangement> Flags for Ragged<T, L> {
    fn flags(&self) -> ArrayViewD<'_, bool> {
        self.data().flags()
    }
}

/// The ids as numbers below `count`, with [`NO_ROW`] for those that are `ignored`.
pub fn check_ids<I: Ids + ?Sized>(
    argument: &str,
    ids: &I,
    count: usize,
    ignored: impl Fn(i128) -> bool,
) -> Result<Vec<usize>> {
    let shape = ids.id_shape();
    crate::error::check_size(argument, &shape)?;
    let mut rows = crate::error::room_for(&shape)?;
    check_ids_into(argument, ids, count, ignored, &mut rows).map(|()| rows)
}

/// As [`check_ids`], into a list that is used again.
pub fn check_ids_into<I: Ids + ?Sized>(
    argument: &str,
    ids: &I,
    count: usize,
    ignored: impl Fn(i128) -> bool,
    rows: &mut Vec<usize>,
) -> Result<()> {
    let row = |id: i128| {
        if ignored(id) { NO_ROW } else { usize::try_from(id).unwrap_or(count).min(count) }
    };
    rows.clear();
    rows.extend(ids.each_id().map(row));
    let is_wrong = |&(_, id): &(usize, i128)| !ignored(id) && !(0..count as i128).contains(&id);
    match rows.contains(&count).then(|| ids.each_id().enumerate().find(is_wrong)).flatten() {
        Some((at, id)) => {
            let found = format!("{id} at {}", place(at, &ids.id_shape(), ids.form().sequences()));
            Err(Error::invalid(argument, format!("a number in 0..{count}"), found))
        }
        None => Ok(()),
    }
}

/// Where the element numbered `flat` lies, in the caller's terms.
fn place(mut flat: usize, shape: &[usize], sequences: Option<&dyn Sequences>) -> String {
    let mut index = shape.to_vec();
    for axis in index.iter_mut().rev() {
        (*axis, flat) = (flat % *axis, flat / *axis);
    }
    let token = sequences.and_then(|sequences| {
        let lengths = sequences.sizes().iter().enumerate();
        let mut tokens = lengths.flat_map(|(sequence, &len)| (0..len).map(move |t| (sequence, t)));
        tokens.find(|&(sequence, step)| sequences.row(sequence, step) == index[0])
    });
    match token {
        Some((sequence, step)) => format!("step {step} of sequence {sequence}"),
        None => format!("position {index:?}"),
    }
}

/// Implements [`Batch`] for a type that is not ragged.
macro_rules! plain_batch {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> $crate::packed::Sealed for $type {}

        impl<$($generics)*> $crate::packed::Batch for $type {
            type Form = $crate::packed::Plain;

            fn form(&self) -> &$crate::packed::Plain {
                &$crate::packed::Plain
            }
        }
    };
}
pub(crate) use plain_batch;

plain_batch!([] Tensor);
plain_batch!([] f32);
plain_batch!([S: ndarray::Data, D] ArrayBase<S, D>);

impl<T, L> Sealed for Ragged<T, L> {}

impl<T, L: Arrangement> Batch for Ragged<T, L> {
    type Form = L;

    fn form(&self) -> &L {
        self.arrangement()
    }
}

impl Floats for Tensor {
    fn tensor(&self) -> Tensor {
        self.clone()
    }
}

impl Floats for f32 {
    fn tensor(&self) -> Tensor {
        Tensor::from(*self)
    }
}

impl<S: ndarray::Data<Elem = f32>, D: Dimension> Floats for ArrayBase<S, D> {
    fn tensor(&self) -> Tensor {
        Tensor::copy_or_absent(self)
    }

    fn with_view(&self, read: impl FnOnce(ArrayViewD<f32>) -> Result<()>) -> Result<()> {
        read(self.view().into_dyn())
    }
}

impl<T: Floats, L: Arrangement> Floats for Ragged<T, L> {
    fn tensor(&self) -> Tensor {
        self.data().tensor()
    }
}

impl<S: ndarray::Data<Elem: Id>, D: Dimension> Ids for ArrayBase<S, D> {
    fn id_shape(&self) -> Vec<usize> {
        self.shape().to_vec()
    }

    fn each_id(&self) -> impl Iterator<Item = i128> {
        self.iter().map(|id| id.widen())
    }
}

impl<T: Ids, L: Arrangement> Ids for Ragged<T, L> {
    fn id_shape(&self) -> Vec<usize> {
        self.data().id_shape()
    }

    fn each_id(&self) -> impl Iterator<Item = i128> {
        self.data().each_id()
    }
}

macro_rules! id_lists {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        plain_batch!([$($generics)*] $type);

        impl<$($generics)*> Ids for $type {
            fn id_shape(&self) -> Vec<usize> {
                vec![self.len()]
            }

            fn each_id(&self) -> impl Iterator<Item = i128> {
                self.iter().map(|id| id.widen())
            }
        }
    )*};
}
id_lists!([I: Id] [I], [I: Id] Vec<I>, [I: Id, const N: usize] [I; N]);
