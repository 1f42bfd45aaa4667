//! A parameter's value, with its device and the forms that backends derive from it.

use std::sync::Arc;

use crate::cpu::matmul::{self, PanelCache};
#[cfg(feature = "cuda-unpinned")]
use crate::cudnn::NetworkCache;
use crate::{Device, Result, Tensor};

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
    #[cfg(feature = "cuda-unpinned")]
    cudnn: NetworkCache,
}

impl Weight {
    pub fn new(value: Tensor, device: Device) -> Self {
        Self { value, device, forms: Arc::default() }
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

    pub fn set_device(&mut self, device: &Device) {
        *self = Self::new(self.value.clone(), device.clone());
    }

    pub(super) fn on_cpu(&self) -> Result<matmul::Weight<'_>> {
        let (matrix, format) = (self.value.features()?, self.device.cpu_format());
        Ok(matmul::Weight { matrix, format, cache: &self.forms.cpu })
    }

    #[cfg(feature = "cuda-unpinned")]
    pub(super) fn cudnn_cache(&self) -> &NetworkCache {
        &self.forms.cudnn
    }
}
