//! A parameter's value, with its device and the forms that backends derive from it.

use std::sync::{Arc, OnceLock};

use crate::cpu::matmul::{self, PanelCache};
use crate::cuda::kernels::copy::converted;
use crate::cuda::{Element, Gpu, Matrix};
use crate::cudnn::NetworkCache;
use crate::{Device, Precision, Result, Tensor};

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
        Ok(Self { value: value.to_device(device)?, device: device.clone(), forms: Arc::default() })
    }

    pub fn value(&self) -> &Tensor {
        &self.value
    }

    pub fn value_mut(&mut self) -> &mut Tensor {
        self.forms = Arc::default();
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
        let (matrix, format) = (self.value.features()?, self.device.cpu_format());
        Ok(matmul::Weight { matrix, format, cache: &self.forms.cpu })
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
