//! Float data between layers.

use std::fmt;
use std::sync::Arc;

use ndarray::{Array, Array1, ArrayD, ArrayRef, ArrayViewD, ArrayViewMut, Dimension, IxDyn};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cpu::kernels::copy::{copy_of, filled};
use crate::cpu::memory::Buffer;
use crate::cpu::threads::Threads;
use crate::cuda::{self, Element, Gpu};
use crate::device::{HOST, Location};
use crate::error::{check_size, ensure, room_for};
use crate::storage::{Lent, Storage};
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
    /// If the shape has more than 2<sup>32</sup> elements, or there is not enough memory.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        check_size("zeros", shape)?;
        Ok(Self::on_host(filled(Threads::all(), shape, 0.0)?, shape))
    }

    /// A tensor of `values` in row-major order, without a copy.
    ///
    /// # Errors
    /// Unless there is one value for each element of `shape`.
    pub fn from_vec(values: Vec<f32>, shape: &[usize]) -> Result<Self> {
        let (len, found) = (check_size("from_vec", shape)?, values.len());
        ensure(found == len, "from_vec", format_args!("{len} values for {shape:?}"), found)?;
        Ok(Self::on_host(Buffer::adopt(values, 0, len), shape))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.shape.slice()
    }

    /// The elements in row-major order.
    ///
    /// # Errors
    /// If the data is on a GPU and cannot be fetched, or was to be copied from an ndarray when
    /// there was not enough memory, or is a weight that was [kept only in int8](crate::Rnn::for_inference).
    /// The same holds for every way of reading.
    pub fn values(&self) -> Result<&[f32]> {
        self.storage.values(self.shape())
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
        let mut values = room_for(self.shape())?;
        values.extend_from_slice(self.values()?);
        let array = ArrayD::from_shape_vec(self.shape.clone(), values);
        array.and_then(ArrayD::into_dimensionality).map_err(|_| {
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

    /// The same elements on `device`. Whatever is computed from a tensor on a GPU is computed there,
    /// and stays there until something reads it.
    ///
    /// # Errors
    /// If the transfer fails, or the GPU is out of memory.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.moved_to(device.location())
    }

    pub(crate) fn location(&self) -> Location {
        self.storage.location
    }

    pub(crate) fn moved_to(&self, location: Location) -> Result<Self> {
        match location {
            _ if location == self.location() => Ok(self.clone()),
            Some(gpu) => Ok(Self::on_gpu(self.array_on(gpu)?, self.shape())),
            HOST => Ok(Self::on_host(self.copy_on_host()?, self.shape())),
        }
    }

    fn copy_on_host(&self) -> Result<Buffer> {
        copy_of(Threads::all(), self.shape(), self.values()?)
    }

    /// A shape without elements. Reading them is an error, which says that memory ran out.
    pub(crate) fn absent(shape: &[usize]) -> Self {
        Self::stored(Storage::absent(), shape)
    }

    /// Keeps only the shape. Reading the elements is then an error, which says that they are in int8.
    pub(crate) fn free_for_int8(&mut self) {
        self.storage = Arc::new(Storage::only_in_int8());
    }

    pub(crate) fn is_only_in_int8(&self) -> bool {
        self.storage.is_only_in_int8
    }

    /// One number. On a GPU it costs no transfer until a kernel reads it as an array.
    pub(crate) fn scalar(location: Location, value: f32) -> Self {
        Self::stored(Storage::of_buffer(Buffer::adopt(vec![value], 0, 1), location), &[])
    }

    /// The only element, if there is just one and reading it needs no download.
    pub(crate) fn known_item(&self) -> Option<f32> {
        match self.storage.known_values()? {
            [only] => Some(*only),
            _ => None,
        }
    }

    fn stored(storage: Storage, shape: &[usize]) -> Self {
        Self { storage: Arc::new(storage), shape: IxDyn(shape) }
    }

    pub(crate) fn on_host(values: Buffer, shape: &[usize]) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self::stored(Storage::of_buffer(values, HOST), shape)
    }

    /// A tensor with one axis.
    pub(crate) fn lent(values: Box<dyn Lent>) -> Self {
        let len = values.values().len();
        Self::stored(Storage::of_lent(values), &[len])
    }

    pub(crate) fn on_gpu(array: cuda::Array, shape: &[usize]) -> Self {
        assert_eq!((array.len(), array.element()), (shape.iter().product(), Element::F32));
        Self::stored(Storage::of_array(array), shape)
    }

    /// A tensor of data that is made on the host, such as random draws or a file's numbers. There
    /// must be enough of them.
    pub(crate) fn from_values(shape: &[usize], values: impl Iterator<Item = f32>) -> Result<Self> {
        check_size("a result", shape)?;
        let mut buffer = Buffer::unfilled(shape)?;
        for (element, value) in buffer.iter_mut().zip(values) {
            *element = value;
        }
        Ok(Self::on_host(buffer, shape))
    }

    /// A tensor with one axis.
    pub(crate) fn from_list(values: Vec<f32>) -> Self {
        Array1::from(values).into()
    }

    pub(crate) fn copy_of<D: Dimension>(array: &ArrayRef<f32, D>) -> Result<Self> {
        if let Some(values) = array.as_slice() {
            return Ok(Self::on_host(
                copy_of(Threads::all(), array.shape(), values)?,
                array.shape(),
            ));
        }
        let mut buffer = Buffer::unfilled(array.shape())?;
        ArrayViewMut::from_shape(array.raw_dim(), &mut buffer)
            .expect("the buffer has this shape")
            .assign(array);
        Ok(Self::on_host(buffer, array.shape()))
    }

    /// For conversions that cannot return an error. The first use of the tensor returns it.
    pub(crate) fn copy_or_absent<D: Dimension>(array: &ArrayRef<f32, D>) -> Self {
        Self::copy_of(array).unwrap_or_else(|_| Self::absent(array.shape()))
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.size()
    }

    /// Whether nothing else has these elements, so that they can be changed in place.
    pub(crate) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.storage) == 1 && !self.storage.is_lent()
    }

    /// The elements on the host, to change. They are copied first if anything else has them too.
    pub(crate) fn values_mut(&mut self) -> Result<&mut [f32]> {
        if !self.is_unique() {
            let values = self.copy_on_host()?;
            self.storage = Arc::new(Storage::of_buffer(values, self.location()));
        }
        let storage = Arc::get_mut(&mut self.storage).expect("it was made unique above");
        storage.values_mut(self.shape.slice())
    }

    /// The elements on `gpu`, uploaded unless they are there.
    pub(crate) fn array_on(&self, gpu: &'static Gpu) -> Result<cuda::Array> {
        match self.storage.array_on(gpu, self.shape())? {
            Some(own) => Ok(own.clone()),
            None => cuda::Array::of_floats(gpu, self.values()?),
        }
    }

    /// The elements on `gpu`, to change. The tensor moves there, and they are copied first if anything
    /// else has them too.
    pub(crate) fn array_mut_on(&mut self, gpu: &'static Gpu) -> Result<cuda::Array> {
        let array = match self.storage.array_on(gpu, self.shape())? {
            Some(own) if self.is_unique() && own.is_unique() => own.clone(),
            Some(shared) => cuda::kernels::copy::copy_of(shared, Element::F32)?,
            None => cuda::Array::of_floats(gpu, self.values()?)?,
        };
        self.storage = Arc::new(Storage::of_array(array.clone()));
        Ok(array)
    }
}

impl<D: Dimension> From<Array<f32, D>> for Tensor {
    fn from(array: Array<f32, D>) -> Self {
        if !array.is_standard_layout() {
            return Self::copy_or_absent(&array);
        }
        let (shape, len) = (array.shape().to_vec(), array.len());
        let (storage, start) = array.into_raw_vec_and_offset();
        Self::on_host(Buffer::adopt(storage, start.unwrap_or(0), len), &shape)
    }
}

impl From<f32> for Tensor {
    fn from(value: f32) -> Self {
        ndarray::arr0(value).into()
    }
}

/// The elements as ndarray prints them, so that `{:.2}` rounds and a large tensor is cut short.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.view() {
            Ok(view) => fmt::Display::fmt(&view, f),
            Err(error) => write!(f, "({error})"),
        }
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
