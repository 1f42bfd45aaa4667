//! An open GPU: its stream, its libraries' handles, its kernels and its memory.

use std::collections::HashMap;
use std::ffi::CString;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::api::{Blas, CU_STREAM_NON_BLOCKING, CUDA_ERROR_OUT_OF_MEMORY, Cudnn, Driver, Handle};
use super::hardware::Hardware;
use super::libraries::{BLAS, CUDNN, DRIVER, required};
use super::pool::{Block, Pool};
use crate::{Error, Result};

/// The kernels, terminated for the driver, which compiles them for its GPU and keeps the result on disk.
const PTX: &str = concat!(include_str!("kernels/all.ptx"), "\0");
/// What cuBLAS wants on the newest GPUs.
const BLAS_WORKSPACE: usize = 32 << 20;
const STAGING_BYTES: usize = 8 << 20;

static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives every GPU's idle memory back to the driver.
pub fn release_buffers() {
    for gpu in lock(&OPEN).iter() {
        // A GPU that has failed reports that at its next use.
        gpu.free_idle().ok();
    }
}

/// Once it is opened, a GPU stays open until the process ends.
pub struct Gpu {
    pub hardware: Hardware,
    pub(super) driver: &'static Driver,
    pub(super) blas: &'static Blas,
    pub cudnn: &'static Cudnn,
    pub(super) kernels: HashMap<&'static str, Handle>,
    context: Handle,
    queue: Mutex<Queue>,
    pool: Mutex<Pool>,
}

/// What work is issued through. Only one thread at a time may use it.
pub struct Queue {
    pub(super) stream: Handle,
    pub(super) blas: Handle,
    pub cudnn: Handle,
    /// Page-locked host memory, which the GPU can copy from and to without the host waiting.
    pub(super) staging: &'static mut [u8],
    /// How much of it queued copies are still using.
    pub(super) staged: usize,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.hardware.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::start(Hardware::of(ordinal)?)?));
        open.push(gpu);
        Ok(gpu)
    }

    fn start(hardware: Hardware) -> Result<Self> {
        let (driver, cudnn, blas) = (required(&DRIVER)?, required(&CUDNN)?, required(&BLAS)?);
        let mut queue = Queue { stream: 0, blas: 0, cudnn: 0, staging: &mut [], staged: 0 };
        let (mut context, mut workspace, mut staging) = (0, 0, std::ptr::null_mut());
        // SAFETY: each answer has a place to go. The staging memory is cleared, and is never freed.
        #[expect(unsafe_code)]
        unsafe {
            driver.cuDevicePrimaryCtxRetain(&mut context, hardware.device)?;
            driver.cuCtxSetCurrent(context)?;
            driver.cuStreamCreate(&mut queue.stream, CU_STREAM_NON_BLOCKING as u32)?;

            cudnn.cudnnCreate(&mut queue.cudnn)?;
            cudnn.cudnnSetStream(queue.cudnn, queue.stream)?;
            blas.cublasCreate_v2(&mut queue.blas)?;
            // Setting the stream resets the workspace, so it comes first.
            blas.cublasSetStream_v2(queue.blas, queue.stream)?;
            driver.cuMemAlloc_v2(&mut workspace, BLAS_WORKSPACE)?;
            blas.cublasSetWorkspace_v2(queue.blas, workspace, BLAS_WORKSPACE)?;

            driver.cuMemAllocHost_v2(&mut staging, STAGING_BYTES)?;
            staging.write_bytes(0, STAGING_BYTES);
            queue.staging = std::slice::from_raw_parts_mut(staging, STAGING_BYTES);
        }
        let (kernels, queue, pool) = (load_kernels(driver)?, Mutex::new(queue), Mutex::default());
        Ok(Self { hardware, driver, blas, cudnn, kernels, context, queue, pool })
    }

    /// Makes this GPU the calling thread's, and takes its queue. Allocate before that, not during it.
    pub fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        // SAFETY: the context is never released.
        #[expect(unsafe_code)]
        unsafe { self.driver.cuCtxSetCurrent(self.context) }?;
        Ok(lock(&self.queue))
    }

    /// Waits for all the work that is queued.
    pub fn synchronize(&self) -> Result<()> {
        self.wait(&mut *self.queue()?)
    }

    pub(super) fn wait(&self, queue: &mut Queue) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        #[expect(unsafe_code)]
        unsafe { self.driver.cuStreamSynchronize(queue.stream) }?;
        queue.staged = 0;
        Ok(())
    }

    /// A block of at least `bytes`, which holds whatever its last user left.
    pub(super) fn allocate(&self, bytes: usize) -> Result<Block> {
        if let Some(block) = lock(&self.pool).take(bytes) {
            return Ok(block);
        }
        let bytes = Pool::block_size(bytes);
        if let Some(block) = self.ask_driver(bytes)? {
            return Ok(block);
        }
        self.free_idle()?;
        self.ask_driver(bytes)?.ok_or_else(|| {
            Error::device(format!(
                "GPU {} is out of memory, with no room for {bytes} more bytes; use a smaller batch",
                self.hardware.ordinal
            ))
        })
    }

    /// `None` if there is no room.
    fn ask_driver(&self, bytes: usize) -> Result<Option<Block>> {
        let (_queue, mut address) = (self.queue()?, 0);
        // SAFETY: the address has a place to go.
        #[expect(unsafe_code)]
        match unsafe { (self.driver.cuMemAlloc_v2)(&mut address, bytes) } {
            CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            status => {
                self.driver.explainer.check("cuMemAlloc", status)?;
                Ok(Some(Block { address, bytes }))
            }
        }
    }

    pub(super) fn recycle(&self, block: Block) {
        lock(&self.pool).give_back(block);
    }

    pub(super) fn free_idle(&self) -> Result<()> {
        // While this thread has the queue, no other can add work on a block that then turns idle.
        let mut queue = self.queue()?;
        self.wait(&mut queue)?;
        for address in lock(&self.pool).take_all() {
            // SAFETY: nobody holds an idle block, and all the work on it is done.
            #[expect(unsafe_code)]
            unsafe { self.driver.cuMemFree_v2(address) }?;
        }
        Ok(())
    }
}

/// Every kernel by its name. All are loaded at once, so that no launch can fail for want of memory.
fn load_kernels(driver: &Driver) -> Result<HashMap<&'static str, Handle>> {
    let (mut module, mut kernels) = (0, HashMap::new());
    // SAFETY: the text is terminated, and the module has a place to go.
    #[expect(unsafe_code)]
    unsafe { driver.cuModuleLoadData(&mut module, PTX.as_ptr().cast()) }?;
    for name in PTX.lines().filter_map(|line| line.strip_prefix(".visible .entry ")) {
        let (name, mut function) = (name.trim_end_matches('('), 0);
        let terminated = CString::new(name).expect("a name has no zero byte");
        // SAFETY: as above.
        #[expect(unsafe_code)]
        unsafe { driver.cuModuleGetFunction(&mut function, module, terminated.as_ptr()) }?;
        kernels.insert(name, function);
    }
    Ok(kernels)
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cuda:{}", self.hardware.ordinal)
    }
}
