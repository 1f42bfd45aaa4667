//! Calls into the real cuDNN, and the handles and descriptors that pass through on the way.
//!
//! Every pointer is a `usize` here, which the C calling conventions of Linux pass alike.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Mutex;

use crate::driver::{OPEN, machine};

pub const BAD_PARAM: i32 = 2000;
/// What right arguments give without a GPU.
pub const NO_CUDA: i32 = 5003;

unsafe extern "C" {
    pub fn dlopen(name: *const c_char, flags: i32) -> usize;
    pub fn dlsym(library: usize, name: *const c_char) -> usize;
}

/// Calls the real function, with the types of the arguments as its signature.
macro_rules! real {
    ($name:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: each use passes what NVIDIA's header declares.
        unsafe {
            let library = $crate::real::dlopen(c"libcudnn.so.9".as_ptr(), 1);
            let address = $crate::real::dlsym(library, concat!(stringify!($name), "\0").as_ptr().cast());
            assert!(library != 0 && address != 0);
            #[allow(clippy::missing_transmute_annotations)]
            let function: extern "C" fn($($crate::real::real!(@any $argument)),*) -> i32 = std::mem::transmute(address);
            function($($argument),*)
        }
    };
    (@any $argument:expr) => { _ };
}
pub(crate) use real;

fn counted(status: i32, change: i64) -> i32 {
    machine().counts[OPEN] += if status == 0 { change } else { 0 };
    status
}

type Blank = [u64; 8192];

#[unsafe(no_mangle)]
extern "C" fn cudnnCreate(handle: &mut *mut Blank) -> i32 {
    *handle = Box::into_raw(Box::new([0; 8192]));
    counted(0, 1)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnDestroy(_handle: Box<Blank>) -> i32 {
    counted(0, -1)
}

macro_rules! count_descriptors {
    ($($create:ident $destroy:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $create(place: usize) -> i32 {
            counted(real!($create(place)), 1)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $destroy(descriptor: usize) -> i32 {
            DROPOUT.lock().unwrap().remove(&descriptor);
            counted(real!($destroy(descriptor)), -1)
        }
    )*};
}
count_descriptors!(
    cudnnCreateRNNDescriptor cudnnDestroyRNNDescriptor,
    cudnnCreateRNNDataDescriptor cudnnDestroyRNNDataDescriptor,
    cudnnCreateDropoutDescriptor cudnnDestroyDropoutDescriptor
);

/// The probability and the address of the generator's state, for each live dropout descriptor.
pub static DROPOUT: Mutex<BTreeMap<usize, (f32, usize)>> = Mutex::new(BTreeMap::new());

/// A generator's state is this mark and then a counter.
const SEEDED: [u8; 8] = *b"seeded..";

#[unsafe(no_mangle)]
extern "C" fn cudnnDropoutGetStatesSize(_handle: usize, size: &mut usize) -> i32 {
    *size = 16;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetDropoutDescriptor(
    descriptor: usize,
    handle: usize,
    p: f32,
    states: usize,
    size: usize,
    seed: u64,
) -> i32 {
    machine()
        .bytes(states, 16)
        .into_iter()
        .for_each(|bytes| bytes.copy_from_slice(&[SEEDED, seed.to_le_bytes()].concat()));
    describe_dropout(descriptor, handle, p, (states, size), seed)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnRestoreDropoutDescriptor(
    descriptor: usize,
    handle: usize,
    p: f32,
    states: usize,
    size: usize,
    seed: u64,
) -> i32 {
    describe_dropout(descriptor, handle, p, (states, size), seed)
}

/// The real library gets no states, since it would seed them on the GPU.
fn describe_dropout(
    descriptor: usize,
    handle: usize,
    p: f32,
    (states, size): (usize, usize),
    seed: u64,
) -> i32 {
    let seeded = machine()
        .bytes(states, size)
        .is_some_and(|bytes| bytes.len() >= 16 && bytes.starts_with(&SEEDED));
    if !(p == 0.0 || seeded && (0.0..=1.0).contains(&p)) {
        return BAD_PARAM;
    }
    DROPOUT.lock().unwrap().insert(descriptor, (p, states));
    real!(cudnnSetDropoutDescriptor(descriptor, handle, p, 0usize, 0usize, seed))
}

/// A blank handle counts as a GPU too old for bf16. So the real library checks each bf16 descriptor,
/// and then holds it as f16, which has the same size and stands for bf16 from there on.
pub const HALF: i32 = 2;

fn as_half(data_type: i32, set: impl Fn(i32) -> i32) -> i32 {
    const BF16: i32 = 9;
    match set(data_type) {
        0 if data_type == BF16 => set(HALF),
        status => status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetTensorNdDescriptor(
    tensor: usize,
    data_type: i32,
    axes: i32,
    dims: usize,
    strides: usize,
) -> i32 {
    as_half(data_type, |data_type| {
        real!(cudnnSetTensorNdDescriptor(tensor, data_type, axes, dims, strides))
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDataDescriptor(
    data: usize, data_type: i32, layout: i32, steps: i32, batch: i32, width: i32, lengths: usize, fill: usize,
) -> i32 {
    as_half(data_type, |data_type| {
        real!(cudnnSetRNNDataDescriptor(data, data_type, layout, steps, batch, width, lengths, fill))
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDescriptor_v8(
    rnn: usize, algorithm: i32, cell: i32, bias: i32, directions: i32, input_mode: i32, data_type: i32,
    sum_type: i32, math: i32, inputs: i32, units: i32, width: i32, layers: i32, dropout: usize, flags: u32,
) -> i32 {
    as_half(data_type, |data_type| real!(cudnnSetRNNDescriptor_v8(
        rnn, algorithm, cell, bias, directions, input_mode, data_type,
        sum_type, math, inputs, units, width, layers, dropout, flags
    )))
}
