//! A trainable tensor.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{check_shape, check_size};
use crate::ops::{self, Weight};
use crate::{Device, Result, Tensor};

/// A number that no other parameter or tape has.
pub(crate) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The id under which a parameter's gradient is stored, or `None` if it is frozen.
pub(crate) type Handle = Option<u64>;

/// A trainable tensor.
///
/// A clone is a new parameter with the same values: it has its own gradient. To tie weights, use
/// one parameter twice.
///
/// ```
/// use packrnn::{Loss, Param, Rng, Tape, ndarray::Array2};
///
/// let gain = Param::uniform(&[8], 0.1, &mut Rng::new(1))?;
/// let tape = Tape::recording();
/// let y = tape.mul(&Array2::<f32>::ones((5, 8)), &gain)?; // [5, 8] times [8]
/// let loss = tape.loss(&y, Loss::Sum)?;
/// assert_eq!(tape.backward(&loss)?.get(&gain)?.unwrap().values()?, [5.0; 8]);
/// # Ok::<(), packrnn::Error>(())
/// ```
pub struct Param {
    id: u64,
    frozen: bool,
    weight: Weight,
}

impl Param {
    /// A parameter with this value, from a [`Tensor`] or an owned ndarray. It is on the device where
    /// the value is.
    pub fn new(value: impl Into<Tensor>) -> Self {
        Self { id: fresh_id(), frozen: false, weight: Weight::new(value.into()) }
    }

    /// The current value.
    pub fn value(&self) -> &Tensor {
        self.weight.value()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.value().shape()
    }

    /// Replaces the value, which moves to the parameter's device. Tapes and records that used the old one keep it.
    ///
    /// # Errors
    /// If the shape differs, or a GPU is out of memory.
    pub fn set_value(&mut self, value: impl Into<Tensor>) -> Result<()> {
        let value = value.into();
        check_shape("set_value", value.shape(), self.shape())?;
        self.weight = Weight::on_device(&value, self.device())?;
        Ok(())
    }

    /// The elements in row-major order, to change in place. Tapes and records keep the old ones.
    /// From a GPU they are downloaded, and they go back when it next needs them.
    pub fn values_mut(&mut self) -> Result<&mut [f32]> {
        self.value_mut().values_mut()
    }

    /// Whether the parameter is left out of training. See [`Module::set_frozen`](super::Module::set_frozen).
    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    /// Where this parameter lives, and work with it runs. See [`Module::set_device`](super::Module::set_device).
    pub fn device(&self) -> &Device {
        self.weight.device()
    }

    /// A parameter whose value is about to be loaded. Until then it takes no memory.
    pub(crate) fn unloaded(shape: &[usize]) -> Result<Self> {
        check_size("a parameter", shape)?;
        Ok(Self::new(Tensor::absent(shape)))
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn handle(&self) -> Handle {
        (!self.frozen).then_some(self.id)
    }

    /// The same parameter as it is now, for a record to keep. Unlike a clone, it has the same id.
    pub(crate) fn snapshot(&self) -> Self {
        Self { id: self.id, frozen: self.frozen, weight: self.weight.clone() }
    }

    /// The value as operations take it.
    pub(crate) fn weight(&self) -> &Weight {
        &self.weight
    }

    pub(crate) fn value_mut(&mut self) -> &mut Tensor {
        self.weight.value_mut()
    }

    /// See [`Weight::keep_only_int8`].
    pub(crate) fn keep_only_int8(&mut self) {
        self.weight.keep_only_int8();
    }

    /// Whether no element is NaN or infinite.
    pub(crate) fn is_finite(&self) -> Result<bool> {
        ops::all_finite(self.value())
    }

    pub(super) fn freeze(&mut self, frozen: bool) {
        self.frozen = frozen;
    }

    pub(super) fn set_weight(&mut self, weight: Weight) {
        self.weight = weight;
    }
}

impl Clone for Param {
    fn clone(&self) -> Self {
        Self { id: fresh_id(), ..self.snapshot() }
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Param").field("shape", &self.shape()).field("frozen", &self.frozen).finish()
    }
}

crate::packed::plain_batch!([] Param);
