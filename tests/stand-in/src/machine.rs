//! The state of the pretended machine: its memory, its queued work, and counts for the tests.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard};

/// The error says why a call or some work is refused.
pub type Checked<T = ()> = Result<T, String>;
type Work = Box<dyn FnOnce() -> Checked + Send>;

const PAGE: usize = 4096;

pub struct Allocation {
    pub len: usize,
    /// The GPU that has it, or `None` for page-locked host memory.
    gpu: Option<usize>,
}

pub struct Machine {
    pub allocations: BTreeMap<usize, Allocation>,
    /// The bytes that may still be allocated.
    pub room: usize,
    counts: BTreeMap<&'static str, i64>,
    queues: BTreeMap<usize, Vec<Work>>,
}

pub fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: Mutex<Machine> = Mutex::new(Machine {
        allocations: BTreeMap::new(),
        room: usize::MAX / 2,
        counts: BTreeMap::new(),
        queues: BTreeMap::new(),
    });
    MACHINE.lock().unwrap()
}

thread_local!(pub static CURRENT_GPU: Cell<Option<usize>> = const { Cell::new(None) });

pub fn current_gpu() -> Checked<usize> {
    CURRENT_GPU.get().ok_or_else(|| "the thread has no context".into())
}

pub fn require(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// 0, or else `refusal` after printing the reason.
pub fn status(refusal: i32, call: impl FnOnce() -> Checked) -> i32 {
    call().inspect_err(|reason| eprintln!("The stand-in refuses: {reason}")).map_or(refusal, |()| 0)
}

pub fn count(what: &'static str, change: i64) {
    *machine().counts.entry(what).or_default() += change;
}

/// Each GPU has one stream that can be used. The default stream, 0, is not it.
pub fn stream_of(gpu: usize) -> usize {
    0x5000 + gpu
}

pub fn check_stream(stream: usize) -> Checked {
    require(stream == stream_of(current_gpu()?), "the stream is not the current GPU's")
}

pub fn enqueue(stream: usize, work: impl FnOnce() -> Checked + Send + 'static) -> Checked {
    check_stream(stream)?;
    machine().queues.entry(stream).or_default().push(Box::new(work));
    Ok(())
}

pub fn run_queued(stream: usize) -> Checked {
    // The emulator's state is global.
    static RUNNING: Mutex<()> = Mutex::new(());
    check_stream(stream)?;
    let _running = RUNNING.lock().unwrap();
    let queue = machine().queues.remove(&stream);
    queue.into_iter().flatten().try_for_each(|work| work())
}

/// Fresh memory is NaN, as f32 and as bf16. It ends where a page starts that faults when it is touched.
pub fn allocate(len: usize, gpu: Option<usize>) -> usize {
    let (padded, flags) = (len.next_multiple_of(PAGE), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and only its middle is opened and written.
    let address = unsafe {
        let all =
            libc::mmap(std::ptr::null_mut(), padded + 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(all, libc::MAP_FAILED);
        let start = all.byte_add(PAGE);
        libc::mprotect(start, padded, libc::PROT_READ | libc::PROT_WRITE);
        start.write_bytes(0xff, padded);
        start as usize + padded - len.next_multiple_of(256)
    };
    machine().allocations.insert(address, Allocation { len, gpu });
    address
}

/// The pages are never used again, so any later access faults. Returns the length.
pub fn free(address: usize) -> Checked<usize> {
    let len = machine().allocations.remove(&address).ok_or("this was not allocated")?.len;
    let (start, padded) = ((address / PAGE * PAGE) as *mut c_void, len.next_multiple_of(PAGE));
    // SAFETY: these are the pages that `allocate` opened.
    unsafe {
        libc::madvise(start, padded, libc::MADV_DONTNEED);
        libc::mprotect(start, padded, libc::PROT_NONE);
    }
    Ok(len)
}

fn bytes_of(gpu: Option<usize>, address: usize, len: usize) -> Option<&'static mut [u8]> {
    let machine = machine();
    let (start, own) = machine.allocations.range(..=address).next_back()?;
    // SAFETY: the bytes lie in a live allocation, and only one piece of work runs at a time.
    (own.gpu == gpu && address + len <= start + own.len)
        .then(|| unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) })
}

/// The bytes at an address, if one allocation of the current GPU holds them all.
pub fn gpu_bytes(address: usize, len: usize) -> Checked<&'static mut [u8]> {
    bytes_of(Some(current_gpu()?), address, len)
        .ok_or_else(|| "a buffer is null, freed, too short or on another GPU".into())
}

pub fn pinned_bytes(address: usize, len: usize) -> Checked<&'static mut [u8]> {
    bytes_of(None, address, len).ok_or_else(|| "the host's side is not page-locked".into())
}

/// A function of a library that lies beside this one.
pub fn function_in(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: both names are terminated.
    let function = unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        libc::dlsym(library, name.as_ptr())
    };
    assert!(!function.is_null(), "{library:?} lacks {name:?}");
    function
}

/// For the tests: one of the numbers that were [counted](count).
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_count(what: *const u8, len: usize) -> i64 {
    // SAFETY: the caller gives a `str`.
    let what = str::from_utf8(unsafe { std::slice::from_raw_parts(what, len) }).unwrap();
    machine().counts.get(what).copied().unwrap_or(0)
}

/// For the tests: how many more bytes may be allocated.
#[unsafe(no_mangle)]
extern "C" fn stand_in_room(bytes: usize) {
    machine().room = bytes;
}

/// What every library's function for explaining a status gives.
pub const EXPLANATION: *const c_char = c"The stand-in has printed the reason.".as_ptr();
