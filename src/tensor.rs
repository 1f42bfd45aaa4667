//! Float data between layers.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array, ArrayD, ArrayRef, ArrayViewD, Axis, Dimension, IxDyn};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{check_size, ensure};
use crate::kernels::elementwise::{combine, par_combine};
use crate::kernels::{Buffer, Mat, MatMut, parallel};
use crate::shape::{check_axis, concatenated_shape, fold, with_axis};
use crate::storage::Storage;
use crate::{Device, Error, Result};

/// An immutable, row-major array of f32. A clone shares the data.
///
/// It is made from an owned ndarray without a copy, and viewed as one without a copy. The
/// conversions will stay f32, so a literal such as `array![1.0]` needs no suffix.
///
/// ```
/// use packrnn::{Tensor, ndarray::array};
///
/// let tensor = Tensor::from(array![[1.0, 2.0], [3.0, 4.0]]);
/// assert_eq!(tensor.view()?[[1, 0]], 3.0);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    storage: Arc<Storage>,
    shape: IxDyn,
}

impl Tensor {
    /// A tensor of zeros.
    ///
    /// # Errors
    /// If the shape has more than 2<sup>32</sup> elements.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        Ok(Self::new(Buffer::filled(check_size("zeros", shape)?, 0.0), shape))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.shape.slice()
    }

    /// The elements in row-major order.
    ///
    /// # Errors
    /// If the data is on a GPU and cannot be fetched. The same holds for every way of reading.
    pub fn values(&self) -> Result<&[f32]> {
        self.storage.values()
    }

    /// The elements as an ndarray view.
    pub fn view(&self) -> Result<ArrayViewD<'_, f32>> {
        ArrayViewD::from_shape(self.shape.clone(), self.values()?)
            .map_err(|_| Error::shape("view", "that ndarray can hold", self.shape()))
    }

    /// A copy as an owned ndarray, whose number of axes is inferred.
    ///
    /// # Errors
    /// If the tensor has another number of axes.
    pub fn to_array<D: Dimension>(&self) -> Result<Array<f32, D>> {
        self.view()?.to_owned().into_dimensionality().map_err(|_| {
            Error::shape("to_array", format!("with {} axes", D::NDIM.unwrap_or(0)), self.shape())
        })
    }

    /// The only element, such as a loss.
    ///
    /// # Errors
    /// If there is not exactly one.
    pub fn item(&self) -> Result<f32> {
        match self.values()? {
            [only] => Ok(*only),
            _ => Err(Error::shape("item", "of one element", self.shape())),
        }
    }

    /// Where along `axis` the largest value lies, without that axis. The first NaN or the first of
    /// equals wins.
    ///
    /// # Errors
    /// If there is no such axis, or it is empty.
    pub fn argmax(&self, axis: usize) -> Result<ArrayD<usize>> {
        check_axis("argmax", self.shape(), axis)?;
        ensure(self.shape()[axis] > 0, "argmax", "an axis with elements", "an empty one")?;
        Ok(self.view()?.map_axis(Axis(axis), |line| {
            let beats = |x: f32, best: f32| x > best || x.is_nan() && !best.is_nan();
            (0..line.len()).fold(0, |best, at| if beats(line[at], line[best]) { at } else { best })
        }))
    }

    /// The same elements in another shape, without a copy.
    ///
    /// # Errors
    /// If the counts of elements differ.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let fits = check_size("reshape", shape)? == self.len();
        ensure(
            fits,
            "reshape",
            format_args!("as many elements as {:?}", self.shape()),
            format_args!("{shape:?}"),
        )?;
        Ok(Self { storage: self.storage.clone(), shape: IxDyn(shape) })
    }

    /// The same elements on `device`. On a GPU, recurrent layers take them with no further transfer,
    /// and their outputs and gradients stay there until something reads them. A GPU in bf16 rounds them.
    ///
    /// # Errors
    /// If the transfer fails, or the GPU is out of memory.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        match device.gpu().filter(|_| self.len() > 0) {
            #[cfg(feature = "cuda-unpinned")]
            Some(gpu) => Ok(Self::remote(
                self.on_gpu(gpu, device.precision() == crate::Precision::Bf16)?,
                self.shape(),
            )),
            _ => self.values().map(|_| self.clone()),
        }
    }

    pub(crate) fn new(values: Buffer, shape: &[usize]) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self::stored(values.into(), shape)
    }

    pub(crate) fn stored(storage: Storage, shape: &[usize]) -> Self {
        Self { storage: Arc::new(storage), shape: IxDyn(shape) }
    }

    #[cfg(feature = "cuda-unpinned")]
    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// A tensor whose every element `fill` writes.
    pub(crate) fn build(shape: &[usize], fill: impl FnOnce(&mut [f32])) -> Result<Self> {
        let mut values = Buffer::stale(check_size("a result", shape)?);
        fill(&mut values);
        Ok(Self::new(values, shape))
    }

    /// As [`Self::build`], seen as a matrix whose columns are the axes from `axis` on.
    pub(crate) fn build_matrix(
        shape: &[usize],
        axis: usize,
        fill: impl FnOnce(MatMut),
    ) -> Result<Self> {
        Self::build(shape, |values| {
            let (rows, cols) = fold(shape, axis);
            fill(MatMut::new(values, rows, cols))
        })
    }

    pub(crate) fn copy_of<D: Dimension>(array: &ArrayRef<f32, D>) -> Self {
        match array.as_slice() {
            Some(values) => Self::new(Buffer::copy_of(values), array.shape()),
            None => array.as_standard_layout().into_owned().into(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.size()
    }

    /// Copies the elements first if they are shared.
    pub(crate) fn values_mut(&mut self) -> Result<&mut [f32]> {
        Storage::values_mut(&mut self.storage)
    }

    /// A matrix whose columns are the axes from `axis` on.
    pub(crate) fn matrix(&self, axis: usize) -> Result<Mat<'_>> {
        let (rows, cols) = fold(self.shape(), axis);
        Ok(Mat::new(self.values()?, rows, cols))
    }

    pub(crate) fn matrix_mut(&mut self, axis: usize) -> Result<MatMut<'_>> {
        let (rows, cols) = fold(self.shape(), axis);
        Ok(MatMut::new(self.values_mut()?, rows, cols))
    }

    /// A matrix whose columns are the last axis.
    pub(crate) fn features(&self) -> Result<Mat<'_>> {
        self.matrix(self.shape().len().saturating_sub(1))
    }

    pub(crate) fn map(&self, f: impl Fn(f32) -> f32 + Sync) -> Result<Self> {
        let x = self.values()?;
        Self::build(self.shape(), |out| par_combine(out, x, |_, x| f(x)))
    }

    /// `f` of each pair of elements, in place unless the data is shared.
    pub(crate) fn zip(mut self, other: &Self, f: impl Fn(f32, f32) -> f32 + Sync) -> Result<Self> {
        let y = other.values()?;
        if Arc::strong_count(&self.storage) == 1 {
            par_combine(self.values_mut()?, y, f);
            return Ok(self);
        }
        let x = self.values()?;
        Self::build(self.shape(), |out| {
            parallel::for_chunks([out], |range, [out]| {
                out.copy_from_slice(&x[range.clone()]);
                combine(out, &y[range], &f);
            })
        })
    }

    pub(crate) fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let inner = fold(self.shape(), axis + 1).1;
        let source = self.matrix(axis)?.col_block(range.start * inner..range.end * inner);
        Self::build_matrix(&with_axis(self.shape(), axis, range.len()), axis, |out| {
            parallel::for_rows(out, |row, out| out.copy_from_slice(source.row(row)))
        })
    }

    pub(crate) fn concatenate(parts: &[&Self], axis: usize) -> Result<Self> {
        let shape = concatenated_shape(parts.iter().map(|part| part.shape()), axis)?;
        let sources = parts.iter().map(|part| part.matrix(axis)).collect::<Result<Vec<_>>>()?;
        Self::build_matrix(&shape, axis, |out| {
            parallel::for_rows(out, |row, mut out| {
                for source in &sources {
                    let (piece, rest) = out.split_at_mut(source.cols());
                    piece.copy_from_slice(source.row(row));
                    out = rest;
                }
            })
        })
    }
}

impl<D: Dimension> From<Array<f32, D>> for Tensor {
    fn from(array: Array<f32, D>) -> Self {
        if !array.is_standard_layout() {
            return Self::copy_of(&array);
        }
        let (shape, len) = (array.shape().to_vec(), array.len());
        let (storage, start) = array.into_raw_vec_and_offset();
        Self::new(Buffer::adopt(storage, start.unwrap_or(0), len), &shape)
    }
}

impl From<f32> for Tensor {
    fn from(value: f32) -> Self {
        ndarray::arr0(value).into()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.view() {
            Ok(view) => write!(f, "Tensor({view}, shape={:?})", self.shape()),
            Err(error) => write!(f, "Tensor({error}, shape={:?})", self.shape()),
        }
    }
}

/// Equal shapes and elements. Data that cannot be read equals nothing.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
            && matches!((self.values(), other.values()), (Ok(a), Ok(b)) if a == b)
    }
}

impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.view().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ArrayD::deserialize(deserializer).map(Self::from)
    }
}
