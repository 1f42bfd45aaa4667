//! A parameter's value, with its device and the forms that backends derive from it.

use std::sync::{Arc, OnceLock};

use crate::cpu::matmul::{self, PanelCache};
use crate::cpu::memory::Mat;
use crate::cuda::kernels::copy::converted;
use crate::cuda::{Element, Gpu, Matrix};
use crate::cudnn::NetworkCache;
use crate::{Device, Error, Precision, Result, Tensor};

/// Every way to change it starts a new, empty set of forms, so a stale one cannot be seen. A clone
/// keeps the value and the forms that go with it.
#[derive(Clone)]
pub struct Weight {
    value: Tensor,
    device: Device,
    forms: Arc<Forms>,
}

/// Each backend fills its own cache, when it first needs a form.
#[derive(Default)]
struct Forms {
    cpu: PanelCache,
    rounded_on_gpu: OnceLock<Matrix>,
    cudnn: NetworkCache,
}

impl Weight {
    /// On the device where `value` is, in f32.
    pub fn new(value: Tensor) -> Self {
        Self { device: Device::at(value.location()), value, forms: Arc::default() }
    }

    /// With a copy of `value` on `device`, unless it is there.
    pub fn on_device(value: &Tensor, device: &Device) -> Result<Self> {
        if value.is_only_in_int8() {
            return Err(Error::kept_only_in_int8());
        }
        Ok(Self { value: value.to_device(device)?, device: device.clone(), forms: Arc::default() })
    }

    /// The same weight on `device`.
    pub fn moved_to(&self, device: &Device) -> Result<Self> {
        if self.value.is_only_in_int8() && device.precision() == Precision::Int8 {
            return Ok(self.clone());
        }
        Self::on_device(&self.value, device)
    }

    pub fn value(&self) -> &Tensor {
        &self.value
    }

    pub fn value_mut(&mut self) -> &mut Tensor {
        // A value that was freed cannot be changed, and its forms are all that is left.
        if !self.value.is_only_in_int8() {
            self.forms = Arc::default();
        }
        &mut self.value
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether one is a clone of the other, and neither has changed since.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.forms, &other.forms)
    }

    pub(super) fn on_cpu(&self) -> Result<matmul::Weight<'_>> {
        let (format, has_only_panels) = (self.device.cpu_format(), self.value.is_only_in_int8());
        let matrix = if has_only_panels { Mat::new(&[], 0, 0) } else { self.value.features()? };
        Ok(matmul::Weight { matrix, format, has_only_panels, cache: &self.forms.cpu })
    }

    /// Frees the f32 values if there are panels in int8, which must be all that its layer needs.
    pub fn keep_only_int8(&mut self) {
        if self.forms.cpu.has_int8() {
            self.value.free_for_int8();
        }
    }

    /// A matrix in the format of its products, or a vector as one row of f32.
    pub(super) fn on_gpu(&self, gpu: &'static Gpu) -> Result<Matrix> {
        let is_rounded = self.device.precision() == Precision::Bf16
            && self.device.location() == Some(gpu)
            && self.value.shape().len() == 2;
        if !is_rounded {
            return self.value.features_on(gpu);
        }
        if let Some(rounded) = self.forms.rounded_on_gpu.get() {
            return Ok(rounded.clone());
        }
        let rounded = converted(&self.value.features_on(gpu)?, Element::Bf16)?;
        Ok(self.forms.rounded_on_gpu.get_or_init(|| rounded).clone())
    }

    pub(super) fn cudnn_cache(&self) -> &NetworkCache {
        &self.forms.cudnn
    }
}
