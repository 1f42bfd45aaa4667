//! The driver, on host memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const INVALID_CONTEXT: i32 = 201;

pub struct Machine {
    allocations: BTreeMap<usize, Box<[u8]>>,
    limit: usize,
    /// Bytes uploaded, bytes downloaded, allocations made, and contexts, handles and descriptors that are open.
    pub counts: [i64; 4],
}

pub const OPEN: usize = 3;

pub fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: Mutex<Machine> =
        Mutex::new(Machine { allocations: BTreeMap::new(), limit: usize::MAX, counts: [0; 4] });
    MACHINE.lock().unwrap()
}

thread_local!(static BOUND: Cell<bool> = const { Cell::new(false) });

impl Machine {
    /// The bytes at an address, if one allocation holds them all and this thread has a context.
    pub fn bytes(&mut self, address: usize, len: usize) -> Option<&mut [u8]> {
        let (start, bytes) =
            self.allocations.range_mut(..=address).next_back().filter(|_| BOUND.get())?;
        bytes.get_mut(address - start..)?.get_mut(..len)
    }

    fn in_use(&self) -> usize {
        self.allocations.values().map(|bytes| bytes.len()).sum()
    }
}

/// For the tests: [`Machine::counts`], and then the bytes in use.
#[unsafe(no_mangle)]
extern "C" fn stand_in_counts(out: &mut [i64; 5]) {
    let machine = machine();
    out[..4].copy_from_slice(&machine.counts);
    out[4] = machine.in_use() as i64;
}

/// For the tests: how much memory the GPU has.
#[unsafe(no_mangle)]
extern "C" fn stand_in_limit(bytes: usize) {
    machine().limit = bytes;
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut i32) -> i32 {
    *count = 2;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut i32, ordinal: i32) -> i32 {
    *device = ordinal;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32 {
    *context = 1 + device as usize;
    machine().counts[OPEN] += 1;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: i32) -> i32 {
    machine().counts[OPEN] -= 1;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> i32 {
    BOUND.set(context != 0);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> i32 {
    if BOUND.get() { 0 } else { INVALID_CONTEXT }
}

/// Fresh memory is NaN, as f32 and as bf16.
#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut usize, len: usize) -> i32 {
    let mut machine = machine();
    match len {
        _ if !BOUND.get() => return INVALID_CONTEXT,
        0 => return INVALID_VALUE,
        _ if machine.in_use() + len > machine.limit => return OUT_OF_MEMORY,
        _ => machine.counts[2] += 1,
    }
    let bytes = vec![0xff; len].into_boxed_slice();
    *address = bytes.as_ptr().addr();
    machine.allocations.insert(*address, bytes);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: usize) -> i32 {
    machine().allocations.remove(&address).map_or(INVALID_VALUE, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: usize, value: u8, len: usize) -> i32 {
    machine().bytes(address, len).map(|bytes| bytes.fill(value)).map_or(INVALID_VALUE, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(address: usize, host: *const u8, len: usize) -> i32 {
    let mut machine = machine();
    machine.counts[0] += len as i64;
    // SAFETY: the caller vouches for the host's side.
    machine
        .bytes(address, len)
        .map(|bytes| unsafe { host.copy_to(bytes.as_mut_ptr(), len) })
        .map_or(INVALID_VALUE, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(host: *mut u8, address: usize, len: usize) -> i32 {
    let mut machine = machine();
    machine.counts[1] += len as i64;
    // SAFETY: the caller vouches for the host's side.
    machine
        .bytes(address, len)
        .map(|bytes| unsafe { host.copy_from(bytes.as_ptr(), len) })
        .map_or(INVALID_VALUE, |()| 0)
}
