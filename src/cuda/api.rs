//! The functions and constants that packrnn uses of NVIDIA's libraries.
//!
//! `tests/stand-in` compiles this file too, and holds each line to bindings that were generated from
//! NVIDIA's headers.

use std::ffi::{c_char, c_void};

/// Something that a library owns, such as a stream or a descriptor.
pub type Handle = usize;
/// An address in a GPU's memory, or 0 for none.
pub type Address = u64;

/// What NCCL's ranks find each other by.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

constants! {
    driver::CUresult { CUDA_ERROR_OUT_OF_MEMORY = 2 }
    driver::CUstream_flags { CU_STREAM_NON_BLOCKING = 1 }
    driver::CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    }

    cublas::cublasOperation_t { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 }
    cublas::cudaDataType { CUDA_R_32F = 0, CUDA_R_16BF = 14 }
    cublas::cublasComputeType_t { CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_FAST_TF32 = 77 }
    cublas::cublasGemmAlgo_t { CUBLAS_GEMM_DFALT = -1 }

    cudnn::cudnnDataType_t { CUDNN_DATA_FLOAT = 0, CUDNN_DATA_BFLOAT16 = 9 }
    cudnn::cudnnMathType_t { CUDNN_DEFAULT_MATH = 0, CUDNN_TENSOR_OP_MATH = 1, CUDNN_FMA_MATH = 3 }
    cudnn::cudnnRNNMode_t { CUDNN_RNN_RELU = 0, CUDNN_RNN_TANH = 1, CUDNN_LSTM = 2, CUDNN_GRU = 3 }
    cudnn::cudnnRNNAlgo_t { CUDNN_RNN_ALGO_STANDARD = 0 }
    cudnn::cudnnRNNBiasMode_t { CUDNN_RNN_NO_BIAS = 0, CUDNN_RNN_DOUBLE_BIAS = 2 }
    cudnn::cudnnDirectionMode_t { CUDNN_UNIDIRECTIONAL = 0, CUDNN_BIDIRECTIONAL = 1 }
    cudnn::cudnnRNNInputMode_t { CUDNN_LINEAR_INPUT = 0 }
    cudnn::cudnnRNNDataLayout_t { CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED = 1 }
    cudnn::cudnnForwardMode_t { CUDNN_FWD_MODE_INFERENCE = 0, CUDNN_FWD_MODE_TRAINING = 1 }
    cudnn::cudnnWgradMode_t { CUDNN_WGRAD_MODE_ADD = 0 }

    nccl::ncclDataType_t { ncclFloat32 = 7 }
    nccl::ncclRedOp_t { ncclSum = 0 }
}

library! {
    /// `libcuda.so.1`.
    Driver in driver {
        fn cuInit(flags: u32);
        fn cuDriverGetVersion(version: *mut i32);
        fn cuDeviceGetCount(count: *mut i32);
        fn cuDeviceGet(device: *mut i32, ordinal: i32);
        fn cuDeviceGetName(name: *mut c_char, len: i32, device: i32);
        fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32);
        fn cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
        fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
        fn cuCtxSetCurrent(context: Handle);
        fn cuStreamCreate(stream: *mut Handle, flags: u32);
        fn cuStreamSynchronize(stream: Handle);
        fn cuMemAlloc_v2(address: *mut Address, bytes: usize);
        fn cuMemFree_v2(address: Address);
        fn cuMemAllocHost_v2(host: *mut *mut u8, bytes: usize);
        fn cuMemcpyHtoDAsync_v2(to: Address, from: *const u8, bytes: usize, stream: Handle);
        fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: Address, bytes: usize, stream: Handle);
        fn cuModuleLoadData(module: *mut Handle, image: *const c_char);
        fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
        fn cuLaunchKernel(
            function: Handle,
            grid_x: u32, grid_y: u32, grid_z: u32,
            block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32, stream: Handle,
            parameters: *mut *mut c_void, extra: *mut *mut c_void,
        );
    }
}

library! {
    /// `libcublas.so.N`.
    Blas in cublas {
        fn cublasCreate_v2(handle: *mut Handle);
        fn cublasSetStream_v2(handle: Handle, stream: Handle);
        fn cublasSetWorkspace_v2(handle: Handle, workspace: Address, bytes: usize);
        fn cublasGemmEx(
            handle: Handle, a_operation: i32, b_operation: i32, m: i32, n: i32, k: i32,
            alpha: *const f32,
            a: Address, a_type: i32, lda: i32,
            b: Address, b_type: i32, ldb: i32,
            beta: *const f32,
            c: Address, c_type: i32, ldc: i32,
            compute_type: i32, algorithm: i32,
        );
        fn cublasGemmStridedBatchedEx(
            handle: Handle, a_operation: i32, b_operation: i32, m: i32, n: i32, k: i32,
            alpha: *const f32,
            a: Address, a_type: i32, lda: i32, a_stride: i64,
            b: Address, b_type: i32, ldb: i32, b_stride: i64,
            beta: *const f32,
            c: Address, c_type: i32, ldc: i32, c_stride: i64,
            count: i32, compute_type: i32, algorithm: i32,
        );
    }
}

library! {
    /// `libcudnn.so.9`.
    Cudnn in cudnn {
        fn cudnnCreate(handle: *mut Handle);
        fn cudnnSetStream(handle: Handle, stream: Handle);
        fn cudnnCreateTensorDescriptor(tensor: *mut Handle);
        fn cudnnDestroyTensorDescriptor(tensor: Handle);
        fn cudnnSetTensorNdDescriptor(
            tensor: Handle, data_type: i32, axes: i32, sizes: *const i32, strides: *const i32,
        );
        fn cudnnCreateDropoutDescriptor(dropout: *mut Handle);
        fn cudnnDestroyDropoutDescriptor(dropout: Handle);
        fn cudnnSetDropoutDescriptor(
            dropout: Handle, handle: Handle, p: f32, states: Address, bytes: usize, seed: u64,
        );
        fn cudnnCreateRNNDescriptor(rnn: *mut Handle);
        fn cudnnDestroyRNNDescriptor(rnn: Handle);
        fn cudnnSetRNNDescriptor_v8(
            rnn: Handle, algorithm: i32, cell: i32, bias: i32, directions: i32, input_mode: i32,
            data_type: i32, sum_type: i32, math: i32,
            inputs: i32, units: i32, outputs: i32, layers: i32, dropout: Handle, flags: u32,
        );
        fn cudnnCreateRNNDataDescriptor(data: *mut Handle);
        fn cudnnDestroyRNNDataDescriptor(data: Handle);
        fn cudnnSetRNNDataDescriptor(
            data: Handle, data_type: i32, layout: i32, steps: i32, batch: i32, width: i32,
            lengths: *const i32, padding: *mut c_void,
        );
        fn cudnnGetRNNWeightSpaceSize(handle: Handle, rnn: Handle, bytes: *mut usize);
        fn cudnnGetRNNWeightParams(
            handle: Handle, rnn: Handle, direction: i32, weight_bytes: usize, weights: Address,
            gate: i32, matrix: Handle, matrix_address: *mut Address,
            bias: Handle, bias_address: *mut Address,
        );
        fn cudnnGetRNNTempSpaceSizes(
            handle: Handle, rnn: Handle, mode: i32, x_layout: Handle,
            work_bytes: *mut usize, reserve_bytes: *mut usize,
        );
        fn cudnnRNNForward(
            handle: Handle, rnn: Handle, mode: i32, lengths: Address,
            x_layout: Handle, x: Address, y_layout: Handle, y: Address,
            h_layout: Handle, hx: Address, hy: Address, c_layout: Handle, cx: Address, cy: Address,
            weight_bytes: usize, weights: Address, work_bytes: usize, work: Address,
            reserve_bytes: usize, reserve: Address,
        );
        fn cudnnRNNBackwardData_v8(
            handle: Handle, rnn: Handle, lengths: Address,
            y_layout: Handle, y: Address, dy: Address, x_layout: Handle, dx: Address,
            h_layout: Handle, hx: Address, dhy: Address, dhx: Address,
            c_layout: Handle, cx: Address, dcy: Address, dcx: Address,
            weight_bytes: usize, weights: Address, work_bytes: usize, work: Address,
            reserve_bytes: usize, reserve: Address,
        );
        fn cudnnRNNBackwardWeights_v8(
            handle: Handle, rnn: Handle, mode: i32, lengths: Address,
            x_layout: Handle, x: Address, h_layout: Handle, hx: Address,
            y_layout: Handle, y: Address,
            weight_bytes: usize, d_weights: Address, work_bytes: usize, work: Address,
            reserve_bytes: usize, reserve: Address,
        );
    }
}

library! {
    /// `libnccl.so.2`.
    Nccl in nccl {
        fn ncclGetVersion(version: *mut i32);
        fn ncclGetUniqueId(id: *mut UniqueId);
        fn ncclCommInitRank(communicator: *mut Handle, ranks: i32, id: UniqueId, rank: i32);
        fn ncclCommDestroy(communicator: Handle);
        fn ncclGroupStart();
        fn ncclGroupEnd();
        fn ncclAllReduce(
            from: Address, to: Address, count: usize, data_type: i32, operation: i32,
            communicator: Handle, stream: Handle,
        );
    }
}
