//! Calls into the real cuDNN, and the handles and descriptors that pass through on the way.

use crate::machine::{check_stream, count, current_gpu, status};

pub const BAD_PARAM: i32 = 2000;
/// What right arguments give without a GPU.
pub const NO_CUDA: i32 = 5003;

/// Calls the real function, with the types of the arguments as its signature.
macro_rules! real {
    ($name:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: each use passes what NVIDIA's header declares.
        unsafe {
            let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
            let address = $crate::machine::function_in(c"libreal_cudnn.so", name.unwrap());
            #[allow(clippy::missing_transmute_annotations)]
            let function: extern "C" fn($($crate::cudnn::real::real!(@any $argument)),*) -> i32 = std::mem::transmute(address);
            function($($argument),*)
        }
    };
    (@any $argument:expr) => { _ };
}
pub(crate) use real;

/// To the real library it is a blank handle, as it reads none of the last bytes.
#[repr(C)]
pub struct Handle {
    blank: [u64; 8192],
    pub stream: usize,
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreate(handle: &mut *mut Handle) -> i32 {
    *handle = Box::leak(Box::new(Handle { blank: [0; 8192], stream: 0 }));
    status(BAD_PARAM, || current_gpu().map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetStream(handle: &mut Handle, stream: usize) -> i32 {
    handle.stream = stream;
    status(BAD_PARAM, || check_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    crate::reported_version("STAND_IN_CUDNN", real!(cudnnGetVersion()) as usize)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetCudartVersion() -> usize {
    real!(cudnnGetCudartVersion()) as usize
}

/// Passes calls on as they are. Each changes the count of open descriptors by the number after it.
macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) $change:literal;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            count("descriptors", $change);
            real!($name($($argument),*))
        }
    )*};
}
pass_on! {
    cudnnCreateTensorDescriptor(place: usize) 1;
    cudnnCreateRNNDescriptor(place: usize) 1;
    cudnnCreateRNNDataDescriptor(place: usize) 1;
    cudnnCreateDropoutDescriptor(place: usize) 1;
    cudnnDestroyTensorDescriptor(descriptor: usize) -1;
    cudnnDestroyRNNDescriptor(descriptor: usize) -1;
    cudnnDestroyRNNDataDescriptor(descriptor: usize) -1;
    cudnnDestroyDropoutDescriptor(descriptor: usize) -1;
    cudnnGetLastErrorString(text: usize, len: usize) 0;
    cudnnGetRNNWeightSpaceSize(handle: usize, rnn: usize, bytes: usize) 0;
    cudnnGetRNNWeightParams(
        handle: usize, rnn: usize, direction: i32, bytes: usize, weights: usize, gate: i32,
        matrix: usize, matrix_address: usize, bias: usize, bias_address: usize
    ) 0;
}

/// Its own dropout is not emulated.
#[unsafe(no_mangle)]
extern "C" fn cudnnSetDropoutDescriptor(
    descriptor: usize,
    handle: usize,
    p: f32,
    states: usize,
    size: usize,
    seed: u64,
) -> i32 {
    if p != 0.0 {
        return BAD_PARAM;
    }
    real!(cudnnSetDropoutDescriptor(descriptor, handle, p, states, size, seed))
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
