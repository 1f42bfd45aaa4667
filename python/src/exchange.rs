//! Floats that cross between Python and Rust without a copy.
//!
//! PyTorch's tensors come in as DLPack capsules and NumPy's arrays as they are. Both tell their own
//! type, shape and strides, so a mistake in Python cannot become a wild read. Results go out as
//! NumPy arrays, which `torch.from_numpy` takes over.

use std::panic::AssertUnwindSafe;

use dlpark::ffi::DLDeviceType;
use numpy::ndarray::ArrayViewMutD;
use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use packrnn::Tensor;
use packrnn::binding::{self, Lent};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::exception;

/// Memory that `_owner` keeps alive.
///
/// Python could still write to it from another thread while the GIL is released. That race is the
/// caller's to avoid, as with any function of NumPy or PyTorch.
struct Memory {
    values: *const [f32],
    _owner: AssertUnwindSafe<Box<dyn Send + Sync>>,
}

// SAFETY: the pointer is only read through.
#[expect(unsafe_code)]
unsafe impl Send for Memory {}
// SAFETY: as above.
#[expect(unsafe_code)]
unsafe impl Sync for Memory {}

impl Lent for Memory {
    fn values(&self) -> &[f32] {
        // SAFETY: the owner keeps the floats alive. PyTorch can move them between calls, so a
        // `Record`, which alone holds them that long, first checks that they are still in place.
        #[expect(unsafe_code)]
        unsafe {
            &*self.values
        }
    }
}

fn lend(values: *const [f32], shape: &[usize], owner: Box<dyn Send + Sync>) -> PyResult<Tensor> {
    binding::lent_tensor(Memory { values, _owner: AssertUnwindSafe(owner) }, shape)
        .map_err(exception)
}

/// An argument that is the DLPack capsule of a contiguous f32 tensor on the CPU.
pub struct FromTorch(pub Tensor);

impl FromPyObject<'_, '_> for FromTorch {
    type Error = PyErr;

    fn extract(capsule: Borrowed<PyAny>) -> PyResult<Self> {
        let refuse = |error: dlpark::tensor::Error| PyValueError::new_err(error.to_string());
        let imported = dlpark::python::from_dlpack(capsule, None, None)?;
        let described = imported.validate().map_err(refuse)?;
        let shape: Vec<_> = described.shape().iter().map(|&axis| axis as usize).collect();
        let strides = described.strides_or_compact().map_err(refuse)?;
        if described.device().device_type != DLDeviceType::CPU
            || !is_contiguous(described.shape(), &strides)
        {
            return Err(PyValueError::new_err("a tensor is not contiguous and on the CPU"));
        }
        // SAFETY: the capsule vouches for the memory. This checks its type and alignment, and that
        // it has an address.
        #[expect(unsafe_code)]
        let first = unsafe { described.offset_data_ptr::<f32>() }.map_err(refuse)?;
        let values = std::ptr::slice_from_raw_parts(first, described.num_elements());
        lend(values, &shape, Box::new(imported)).map(Self)
    }
}

/// As in PyTorch, an axis of length 1 may have any stride. dlpark's own check would refuse that.
fn is_contiguous(shape: &[i64], strides: &[i64]) -> bool {
    let fits = |axis: usize| {
        shape[axis] == 1 || strides[axis] == shape[axis + 1..].iter().product::<i64>()
    };
    shape.contains(&0) || (0..shape.len()).all(fits)
}

/// An argument that NumPy can make an f32 array of. It is copied only if it is not a contiguous one.
pub struct FromNumpy(pub Tensor);

impl FromPyObject<'_, '_> for FromNumpy {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let array = match object.cast::<PyArrayDyn<f32>>() {
            Ok(array) if array.is_c_contiguous() && array.is_aligned() => array.to_owned(),
            _ => {
                let numpy = object.py().import("numpy")?;
                numpy.call_method1("require", (object, "float32", "CAE"))?.cast_into()?
            }
        };
        let values: *const [f32] = array.try_readonly()?.as_slice()?;
        lend(values, array.shape(), Box::new(array.clone().unbind())).map(Self)
    }
}

/// A result whose elements nothing else in Rust has, so that Python may change them.
pub struct Owned(Tensor);

impl Owned {
    /// Copies the elements only if something else has them too, as a record has a layer's output.
    pub fn new(mut tensor: Tensor) -> packrnn::Result<Self> {
        binding::own_values(&mut tensor)?;
        Ok(Self(tensor))
    }

    pub fn with_shape(tensor: Tensor, shape: &[usize]) -> packrnn::Result<Self> {
        let reshaped = tensor.reshape(shape)?;
        drop(tensor);
        Self::new(reshaped)
    }

    /// Leaves out an axis of length 1.
    pub fn without_axis(self, axis: usize) -> packrnn::Result<Self> {
        let mut shape = self.0.shape().to_vec();
        shape.remove(axis);
        Self::with_shape(self.0, &shape)
    }
}

/// The base of an array that Rust made. When the array dies, its memory goes back to the pool.
#[pyclass(frozen)]
struct Keeper {
    _tensor: Tensor,
}

impl<'py> IntoPyObject<'py> for Owned {
    type Target = PyArrayDyn<f32>;
    type Output = Bound<'py, Self::Target>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self(mut tensor) = self;
        let shape = tensor.shape().to_vec();
        let first = binding::own_values(&mut tensor).map_err(exception)?.as_mut_ptr();
        let keeper = Bound::new(py, Keeper { _tensor: tensor })?.into_any();
        // SAFETY: these are the tensor's own elements, which did not move with it. The keeper holds
        // them for as long as the array lives, and never touches them.
        #[expect(unsafe_code)]
        Ok(unsafe {
            PyArrayDyn::borrow_from_array(&ArrayViewMutD::from_shape_ptr(shape, first), keeper)
        })
    }
}
