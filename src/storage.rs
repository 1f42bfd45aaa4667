//! Where a tensor's elements are: on the host, or still to be fetched.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::kernels::Buffer;

/// Elements that come from elsewhere when they are first read.
pub trait Remote: Any + Send + Sync {
    fn fetch(&self) -> Result<Buffer>;
}

/// Has the elements in at least one of its two places.
pub struct Storage {
    pub host: OnceLock<Buffer>,
    pub remote: Option<Arc<dyn Remote>>,
}

impl From<Buffer> for Storage {
    fn from(values: Buffer) -> Self {
        Self { host: values.into(), remote: None }
    }
}

impl Storage {
    #[inline]
    pub fn values(&self) -> Result<&[f32]> {
        if let Some(values) = self.host.get() {
            return Ok(values);
        }
        let fetched = self.remote.as_ref().expect("the elements are somewhere").fetch()?;
        Ok(self.host.get_or_init(|| fetched))
    }

    /// Copies the elements first if they are shared, and forgets where else they were.
    pub fn values_mut(this: &mut Arc<Self>) -> Result<&mut [f32]> {
        this.values()?;
        if Arc::get_mut(this).is_none() {
            *this = Arc::new(Buffer::copy_of(this.values()?).into());
        }
        let own = Arc::get_mut(this).expect("made unique above");
        own.remote = None;
        Ok(own.host.get_mut().expect("fetched above"))
    }
}

#[cfg(feature = "cuda-unpinned")]
mod on_gpu {
    use super::*;
    use crate::Tensor;
    use crate::cudnn::{Array, Gpu};

    impl Remote for Array {
        fn fetch(&self) -> Result<Buffer> {
            self.download()
        }
    }

    struct Deferred<F>(F);

    impl<F: Fn() -> Result<Buffer> + Send + Sync + 'static> Remote for Deferred<F> {
        fn fetch(&self) -> Result<Buffer> {
            self.0()
        }
    }

    impl Tensor {
        pub(crate) fn remote(remote: Arc<dyn Remote>, shape: &[usize]) -> Self {
            Self::stored(Storage { host: OnceLock::new(), remote: Some(remote) }, shape)
        }

        /// A tensor that `make` computes if it is ever read, so that nothing waits for a GPU before then.
        pub(crate) fn deferred(
            shape: &[usize],
            make: impl Fn() -> Result<Buffer> + Send + Sync + 'static,
        ) -> Self {
            Self::remote(Arc::new(Deferred(make)), shape)
        }

        /// The elements on `gpu`, uploaded unless they are there.
        pub(crate) fn on_gpu(&self, gpu: &Arc<Gpu>, bf16: bool) -> Result<Arc<Array>> {
            let remote =
                self.storage().remote.clone().map(|remote| remote as Arc<dyn Any + Send + Sync>);
            match remote.and_then(|remote| remote.downcast::<Array>().ok()) {
                Some(array) if array.is_on(gpu, bf16) => Ok(array),
                _ => Array::upload(gpu, self.values()?, bf16).map(Arc::new),
            }
        }
    }
}
