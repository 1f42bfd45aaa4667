//! An open GPU: its context, its cuDNN handle and its pool of memory.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use cudarc::cudnn::sys::{self, cudnnHandle_t, cudnnStatus_t};
use cudarc::driver::result::{self as driver, DriverError};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUresult};

use crate::{Error, Result};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `DriverError`'s own text would call into the driver again.
pub(super) fn failed(doing: &str) -> impl Fn(DriverError) -> Error {
    move |error| Error::device(format!("{doing} failed with {:?}", error.0))
}

pub(super) fn check(call: &str, status: cudnnStatus_t) -> Result<()> {
    if status == cudnnStatus_t::CUDNN_STATUS_SUCCESS {
        return Ok(());
    }
    let mut text = [0u8; 512];
    // SAFETY: cuDNN writes at most the size that it is given.
    #[expect(unsafe_code)]
    unsafe {
        sys::cudnnGetLastErrorString(text.as_mut_ptr().cast(), text.len())
    };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Err(Error::device(format!("{call} failed with {status:?}. {text}").trim_end()))
}

/// Calls a cuDNN function, and turns its status into a result that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cudnn::gpu::check(stringify!($function), cudarc::cudnn::sys::$function($($argument),*))
    };
}
pub(super) use call;

/// What only one thread at a time may use.
#[derive(Debug)]
pub(super) struct Session {
    pub handle: cudnnHandle_t,
    /// The address and size of the states of dropout's generators, once they are seeded.
    pub dropout_states: Option<(CUdeviceptr, usize)>,
}

#[derive(Debug)]
pub struct Gpu {
    pub ordinal: usize,
    device: CUdevice,
    context: CUcontext,
    session: Mutex<Session>,
    /// Idle allocations by size.
    idle: Mutex<BTreeMap<usize, Vec<CUdeviceptr>>>,
}

// SAFETY: any thread may make a context current, and the handle is used only under its lock.
#[expect(unsafe_code)]
unsafe impl Send for Gpu {}
// SAFETY: as above.
#[expect(unsafe_code)]
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Everyone who opens a GPU while it is open gets the same one.
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        static OPEN: Mutex<BTreeMap<usize, Weak<Gpu>>> = Mutex::new(BTreeMap::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.get(&ordinal).and_then(Weak::upgrade) {
            return Ok(gpu);
        }
        super::libraries::load()?;
        let count = driver::init().and_then(|()| driver::device::get_count()).map_err(|error| {
            Error::device(format!(
                "the driver shows no GPU ({:?}); check nvidia-smi, or use the CPU",
                error.0
            ))
        })?;
        if ordinal >= count as usize {
            return Err(Error::device(format!(
                "there is no GPU {ordinal}: this machine shows {count}, numbered from 0"
            )));
        }
        let device = driver::device::get(ordinal as i32).map_err(failed("opening the GPU"))?;
        // SAFETY: the device came from the driver. Dropping the `Gpu` releases the context.
        #[expect(unsafe_code)]
        let context =
            unsafe { driver::primary_ctx::retain(device) }.map_err(failed("opening the GPU"))?;
        let session = Mutex::new(Session { handle: std::ptr::null_mut(), dropout_states: None });
        let gpu = Arc::new(Self { ordinal, device, context, session, idle: Mutex::default() });
        // SAFETY: the context is current, and the handle has a place to go.
        #[expect(unsafe_code)]
        unsafe { call!(cudnnCreate(&mut gpu.session()?.handle)) }?;
        open.insert(ordinal, Arc::downgrade(&gpu));
        Ok(gpu)
    }

    /// Makes this GPU the calling thread's.
    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: the context lives as long as `self`.
        #[expect(unsafe_code)]
        unsafe { driver::ctx::set_current(self.context) }.map_err(failed("choosing the GPU"))
    }

    pub(super) fn session(&self) -> Result<MutexGuard<'_, Session>> {
        self.bind()?;
        Ok(lock(&self.session))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.bind()?;
        driver::ctx::synchronize().map_err(failed("work on the GPU"))
    }

    /// An allocation of at least `bytes`, and its size.
    pub(super) fn allocate(&self, bytes: usize) -> Result<(CUdeviceptr, usize)> {
        let fitting = lock(&self.idle)
            .range_mut(bytes..=bytes.max(256).saturating_mul(2))
            .find_map(|(&size, idle)| Some((idle.pop()?, size)));
        if let Some(reused) = fitting {
            return Ok(reused);
        }
        // Rounding up lets a slightly larger batch use the same memory later.
        let size = bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 8).max(256));
        self.bind()?;
        // SAFETY: the context is current, and nothing reads the memory before writing it.
        #[expect(unsafe_code)]
        let attempt = || unsafe { driver::malloc_sync(size) };
        let address = attempt().or_else(|_| {
            self.free_idle();
            attempt()
        });
        address.map(|address| (address, size)).map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::device(format!(
                "GPU {} has no room for {size} more bytes; use a smaller batch",
                self.ordinal
            )),
            _ => failed("allocating GPU memory")(error),
        })
    }

    pub(super) fn recycle(&self, (address, size): (CUdeviceptr, usize)) {
        lock(&self.idle).entry(size).or_default().push(address);
    }

    fn free_idle(&self) {
        for address in std::mem::take(&mut *lock(&self.idle)).into_values().flatten() {
            // SAFETY: nobody holds an idle allocation, and freeing waits for queued work.
            #[expect(unsafe_code)]
            unsafe { driver::free_sync(address) }.ok();
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.bind().ok();
        let session = lock(&self.session);
        if let Some(states) = session.dropout_states {
            self.recycle(states);
        }
        self.free_idle();
        // SAFETY: nothing else uses the handle or this reference to the context any more.
        #[expect(unsafe_code)]
        unsafe {
            if !session.handle.is_null() {
                sys::cudnnDestroy(session.handle);
            }
            driver::primary_ctx::release(self.device).ok();
        }
    }
}
