//! Parameters, their gradients, and the named walk over a model's parameters.

mod gradients;
mod module;
mod pytorch;
mod staging;
mod weights;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use gradients::{Gradients, RowGradient};
pub use module::Module;
pub use weights::Weights;

pub(crate) use gradients::Gradient;
pub(crate) use module::distinct_params;
pub(crate) use staging::Outer;

use crate::error::check_shape;
use crate::kernels::Panels;
use crate::kernels::recurrence::Cell;
use crate::{Device, Result, Rng, Tensor};

/// A number that no other parameter or tape has.
pub(crate) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The id under which a parameter's gradient is stored, or `None` if it is frozen.
pub(crate) type Handle = Option<u64>;

/// The result of a training pass at layer level: its output, and a record whose `backward` turns
/// the output's gradient into those of the input and the parameters.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recorded<O, R> {
    /// What the forward pass gives.
    pub output: O,
    /// What the backward pass consumes.
    pub record: R,
}

/// A trainable tensor.
///
/// A clone is a new parameter with the same values: it has its own gradient. To tie weights, use
/// one parameter twice.
pub struct Param {
    id: u64,
    value: Tensor,
    frozen: bool,
    device: Device,
    copies: Arc<Copies>,
}

/// The value laid out for products, each form on first use. A write replaces the whole set.
#[derive(Default)]
struct Copies {
    plain: OnceLock<Panels>,
    transposed: OnceLock<Panels>,
    gates: OnceLock<(Panels, Option<Panels>)>,
    /// Something made of this and other parameters, with the sets that those had then.
    #[cfg(feature = "cuda-unpinned")]
    joint: std::sync::Mutex<Option<Joint>>,
}

#[cfg(feature = "cuda-unpinned")]
type Joint = (Vec<std::sync::Weak<Copies>>, Arc<dyn std::any::Any + Send + Sync>);

/// Unlike `get_or_init`, holds no lock while `make` runs, since that calls into rayon.
fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Param {
    /// A parameter with this value, from a [`Tensor`] or an owned ndarray.
    pub fn new(value: impl Into<Tensor>) -> Self {
        Self {
            id: fresh_id(),
            value: value.into(),
            frozen: false,
            device: Device::default(),
            copies: Arc::default(),
        }
    }

    /// A parameter drawn evenly from `-bound` to `bound`.
    ///
    /// # Errors
    /// If the shape is too large, or the bound is negative or not finite.
    pub fn uniform(shape: &[usize], bound: f32, rng: &mut Rng) -> Result<Self> {
        crate::error::check_non_negative("bound", bound)?;
        Tensor::build(shape, |values| values.fill_with(|| rng.uniform(-bound, bound)))
            .map(Self::new)
    }

    /// The current value.
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.value.shape()
    }

    /// Replaces the value. Tapes and records that used the old one keep it.
    ///
    /// # Errors
    /// If the shape differs.
    pub fn set_value(&mut self, value: impl Into<Tensor>) -> Result<()> {
        let value = value.into();
        check_shape("set_value", value.shape(), self.shape())?;
        (self.value, self.copies) = (value, Arc::default());
        Ok(())
    }

    /// The elements in row-major order, to change in place. Tapes and records keep the old ones.
    pub fn values_mut(&mut self) -> Result<&mut [f32]> {
        self.copies = Arc::default();
        self.value.values_mut()
    }

    /// Whether the parameter is left out of training. See [`Module::set_frozen`].
    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    /// Where products with this parameter run. See [`Module::set_device`].
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Zeros that are about to be replaced, and whose memory is never touched.
    pub(crate) fn unloaded(shape: &[usize]) -> Result<Self> {
        let len = crate::error::check_size("a parameter", shape)?;
        Ok(Self::new(Tensor::new(crate::kernels::Buffer::adopt(vec![0.0; len], 0, len), shape)))
    }

    /// A new parameter with these settings and another value.
    pub(crate) fn with_value(&self, value: Tensor) -> Self {
        Self { value, copies: Arc::default(), ..self.clone() }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn handle(&self) -> Handle {
        (!self.frozen).then_some(self.id)
    }

    /// The same parameter as it is now, for a record to keep.
    pub(crate) fn share(&self) -> Self {
        Self { id: self.id, ..self.clone() }
    }

    /// What `make` made of `params`, for as long as none of them changes.
    #[cfg(feature = "cuda-unpinned")]
    pub(crate) fn joint_copy<T: Send + Sync + 'static>(
        params: &[&Self],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let slot =
            || params[0].copies.joint.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let sets: Vec<_> = params.iter().map(|param| Arc::downgrade(&param.copies)).collect();
        let is_current = |(old, _): &Joint| {
            old.iter().map(|set| set.as_ptr()).eq(sets.iter().map(|set| set.as_ptr()))
        };
        let kept = slot().clone().filter(is_current).and_then(|(_, copy)| copy.downcast().ok());
        let copy = kept.map_or_else(|| make().map(Arc::new), Ok)?;
        *slot() = Some((sets, copy.clone()));
        Ok(copy)
    }

    /// The matrix as the right side of a product.
    pub(crate) fn panels(&self) -> Result<&Panels> {
        cached(&self.copies.plain, || Ok(Panels::of(self.value.matrix(1)?, self.device.format())))
    }

    /// The matrix's transpose as the right side of a product.
    pub(crate) fn transposed_panels(&self) -> Result<&Panels> {
        cached(&self.copies.transposed, || {
            Ok(Panels::of_transposed(self.value.matrix(1)?, self.device.format()))
        })
    }

    /// The transpose of a recurrent matrix: its joint gates interleaved, and then any other gate.
    pub(crate) fn gate_panels(&self, cell: Cell) -> Result<&(Panels, Option<Panels>)> {
        cached(&self.copies.gates, || {
            let (matrix, format) = (self.value.matrix(1)?, self.device.format());
            let joint = matrix.rows() / cell.gates() * cell.joint_gates();
            let rest = matrix.row_block(joint..matrix.rows());
            let rest = (rest.rows() > 0).then(|| Panels::of_gates(rest, 1, format));
            Ok((Panels::of_gates(matrix.row_block(0..joint), cell.joint_gates(), format), rest))
        })
    }
}

impl Clone for Param {
    fn clone(&self) -> Self {
        Self {
            id: fresh_id(),
            value: self.value.clone(),
            copies: self.copies.clone(),
            device: self.device.clone(),
            ..*self
        }
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Param").field("shape", &self.shape()).field("frozen", &self.frozen).finish()
    }
}

crate::packed::plain_batch!([] Param);
