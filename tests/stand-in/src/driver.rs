//! The driver's devices, streams and memory.

use std::ffi::c_char;

use crate::machine::{
    CURRENT_GPU, EXPLANATION, allocate, count, current_gpu, enqueue, free, gpu_bytes, machine,
    pinned_bytes, require, run_queued, status, stream_of,
};

pub const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const NO_DEVICE: i32 = 100;
const ILLEGAL_ADDRESS: i32 = 700;

/// For each GPU that this process sees, its number on the machine.
pub fn visible_gpus() -> Vec<u8> {
    let list = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0,1".into());
    list.split(',').map_while(|number| number.parse().ok()).collect()
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(_status: i32, name: &mut *const c_char) -> i32 {
    *name = EXPLANATION;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> i32 {
    if visible_gpus().is_empty() { NO_DEVICE } else { flags as i32 }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut i32) -> i32 {
    *version = crate::reported_version("STAND_IN_DRIVER", 13_000) as i32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut i32) -> i32 {
    *count = visible_gpus().len() as i32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut i32, ordinal: i32) -> i32 {
    *device = ordinal;
    status(INVALID_VALUE, || require((ordinal as usize) < visible_gpus().len(), "no such GPU"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, len: i32, _device: i32) -> i32 {
    let own = c"Stand-in";
    // SAFETY: the caller has room for `len` bytes.
    unsafe { name.copy_from(own.as_ptr(), (own.count_bytes() + 1).min(len as usize)) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: i32) -> i32 {
    uuid.fill(visible_gpus()[device as usize]);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: i32) -> i32 {
    *bytes = 1 << 30;
    0
}

/// With one multiprocessor the grids are small, so the kernels' loops over them really loop. The
/// machine's GPUs 0 and 1 are sm_90, and the rest are sm_70.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, device: i32) -> i32 {
    let capability = match visible_gpus()[device as usize] {
        0 | 1 => 90,
        _ => 70,
    };
    *value = match attribute {
        16 => 1,
        75 => capability / 10,
        76 => capability % 10,
        _ => return INVALID_VALUE,
    };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32 {
    *context = 1 + device as usize;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> i32 {
    CURRENT_GPU.set(context.checked_sub(1));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut usize, _flags: u32) -> i32 {
    status(INVALID_VALUE, || current_gpu().map(|gpu| *stream = stream_of(gpu)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> i32 {
    count("waits", 1);
    status(ILLEGAL_ADDRESS, || run_queued(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut usize, len: usize) -> i32 {
    let (Ok(gpu), 1..) = (current_gpu(), len) else { return INVALID_VALUE };
    let Some(room) = machine().room.checked_sub(len) else { return OUT_OF_MEMORY };
    machine().room = room;
    count("allocations", 1);
    count("bytes in use", len as i64);
    *address = allocate(len, Some(gpu));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: usize) -> i32 {
    status(INVALID_VALUE, || {
        let len = current_gpu().and_then(|_| free(address))?;
        machine().room += len;
        count("bytes in use", -(len as i64));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: &mut usize, len: usize) -> i32 {
    status(INVALID_VALUE, || current_gpu().map(|_| *address = allocate(len, None)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, len: usize, stream: usize) -> i32 {
    count("uploads", 1);
    count("bytes uploaded", len as i64);
    let copy = move || {
        gpu_bytes(to, len)?.copy_from_slice(pinned_bytes(from, len)?);
        Ok(())
    };
    status(INVALID_VALUE, || enqueue(stream, copy))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, len: usize, stream: usize) -> i32 {
    count("downloads", 1);
    count("bytes downloaded", len as i64);
    let copy = move || {
        pinned_bytes(to, len)?.copy_from_slice(gpu_bytes(from, len)?);
        Ok(())
    };
    status(INVALID_VALUE, || enqueue(stream, copy))
}
