//! How the rows of data that is not on a tape are moved.

use ndarray::{Array, ArrayBase, ArrayD, ArrayRef, Axis, Dimension};

use super::{Data, RowMap};
use crate::error::room_for;
use crate::indices::NO_ROW;
use crate::shape::{concatenated_shape, fold};
use crate::{Error, Result, Tensor, ops};

/// [`Data`] that is not on a tape: an ndarray, owned or a view with any strides, or a [`Tensor`].
#[diagnostic::on_unimplemented(note = "a `Var` goes to the tape's method of this name")]
pub trait Untracked: Data {
    /// The type of one element.
    type Element;
    /// An owned array with as many axes.
    type Owned: Data;
    /// An owned array with one axis fewer.
    type Smaller: Data;
    /// An owned array with one axis more.
    type Larger: Data;

    #[doc(hidden)]
    fn gather<L>(&self, map: &RowMap<L>, fill: Option<Self::Element>) -> Result<Self::Owned>;
    #[doc(hidden)]
    fn gather_smaller<L>(&self, map: &RowMap<L>) -> Result<Self::Smaller>;
    #[doc(hidden)]
    fn gather_larger<L>(&self, map: &RowMap<L>, fill: Self::Element) -> Result<Self::Larger>;
    #[doc(hidden)]
    fn concatenate_parts(parts: &[&Self], axis: usize) -> Result<Self::Owned>;
}

impl Untracked for Tensor {
    type Element = f32;
    type Owned = Self;
    type Smaller = Self;
    type Larger = Self;

    fn gather<L>(&self, map: &RowMap<L>, fill: Option<f32>) -> Result<Self> {
        map.apply(self, fill.unwrap_or(0.0))
    }

    fn gather_smaller<L>(&self, map: &RowMap<L>) -> Result<Self> {
        self.gather(map, None)
    }

    fn gather_larger<L>(&self, map: &RowMap<L>, fill: f32) -> Result<Self> {
        self.gather(map, Some(fill))
    }

    fn concatenate_parts(parts: &[&Self], axis: usize) -> Result<Self> {
        ops::concatenate(parts, axis)
    }
}

impl<A: Clone, S: ndarray::Data<Elem = A>, D: Dimension> Untracked for ArrayBase<S, D> {
    type Element = A;
    type Owned = Array<A, D>;
    type Smaller = Array<A, D::Smaller>;
    type Larger = Array<A, D::Larger>;

    fn gather<L>(&self, map: &RowMap<L>, fill: Option<A>) -> Result<Self::Owned> {
        gather_array(self, map, fill)
    }

    fn gather_smaller<L>(&self, map: &RowMap<L>) -> Result<Self::Smaller> {
        gather_array(self, map, None)
    }

    fn gather_larger<L>(&self, map: &RowMap<L>, fill: A) -> Result<Self::Larger> {
        gather_array(self, map, Some(fill))
    }

    fn concatenate_parts(parts: &[&Self], axis: usize) -> Result<Self::Owned> {
        let shape = concatenated_shape(parts.iter().map(|part| part.shape()), axis)?;
        let views: Vec<_> = parts.iter().map(|part| part.view().into_dyn()).collect();
        ndarray::concatenate(Axis(axis), &views)
            .and_then(ArrayD::into_dimensionality)
            .map_err(|_| Error::shape("concatenate", "that ndarray can hold", &shape))
    }
}

fn gather_array<A: Clone, D: Dimension, E: Dimension, L>(
    array: &ArrayRef<A, D>,
    map: &RowMap<L>,
    fill: Option<A>,
) -> Result<Array<A, E>> {
    let shape = map.result_shape(array.shape())?;
    let mut values = room_for(&shape)?;
    let standard = array.as_standard_layout();
    let source = standard.as_slice().expect("a standard layout is contiguous");
    let width = fold(array.shape(), map.source.len()).1;
    for &row in map.rows.iter() {
        match (row, &fill) {
            (NO_ROW, Some(fill)) => values.resize(values.len() + width, fill.clone()),
            _ => values.extend_from_slice(&source[row * width..][..width]),
        }
    }
    ArrayD::from_shape_vec(shape.as_slice(), values)
        .and_then(ArrayD::into_dimensionality)
        .map_err(|_| Error::shape("a result", "that its array type can hold", &shape))
}
