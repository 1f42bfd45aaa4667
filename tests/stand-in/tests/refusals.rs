//! The stand-in refuses wrong calls, and puts work off. It is called through cudarc's bindings, so its
//! own signatures are tested too. The folder that `build.sh` prints must be on `LD_LIBRARY_PATH`.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use cudarc::cublas::sys as blas;
use cudarc::cudnn::sys as cudnn;
use cudarc::driver::sys as driver;

/// Calls the stand-in's function that has the name and the signature of one of cudarc's, and gives its
/// status as a number.
macro_rules! call {
    ($module:ident::$name:ident($($argument:expr),* $(,)?)) => {{
        #[allow(clippy::missing_transmute_annotations)]
        let function: extern "C" fn($(call!(@any $argument)),*) -> i32 =
            unsafe { std::mem::transmute(find(stringify!($name))) };
        if false {
            unsafe { $module::$name($($argument),*) };
        }
        function($($argument),*)
    }};
    (@any $argument:expr) => { _ };
}

fn find(name: &str) -> *mut c_void {
    let name = CString::new(name).unwrap();
    let function = unsafe {
        libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY), name.as_ptr())
    };
    assert!(!function.is_null(), "the stand-in is not on LD_LIBRARY_PATH");
    function
}

struct Gpu {
    stream: driver::CUstream,
    pinned: *mut c_void,
}

impl Gpu {
    /// Each test has a GPU of its own.
    fn open(device: i32) -> Self {
        let (mut context, mut stream, mut pinned) = (null_mut(), null_mut(), null_mut());
        call!(driver::cuDevicePrimaryCtxRetain(&raw mut context, device));
        call!(driver::cuCtxSetCurrent(context));
        call!(driver::cuStreamCreate(&raw mut stream, 1u32));
        call!(driver::cuMemAllocHost_v2(&raw mut pinned, 4096usize));
        unsafe { pinned.write_bytes(0, 4096) };
        Self { stream, pinned }
    }

    /// Its first bytes are zeros once the stream has run.
    fn allocate(&self, bytes: usize) -> *mut c_void {
        let mut address = 0u64;
        assert_eq!(call!(driver::cuMemAlloc_v2(&raw mut address, bytes)), 0);
        self.upload(address as _, bytes.min(4096));
        address as _
    }

    fn upload(&self, to: *mut c_void, bytes: usize) -> i32 {
        call!(driver::cuMemcpyHtoDAsync_v2(to as u64, self.pinned.cast_const(), bytes, self.stream))
    }

    /// Whether a call was taken, and its work then done.
    fn does(&self, status: i32) -> bool {
        (status, call!(driver::cuStreamSynchronize(self.stream))) == (0, 0)
    }
}

#[test]
fn a_missing_wait_and_an_early_free_show() {
    let gpu = Gpu::open(0);
    let (array, host) = (gpu.allocate(8), gpu.pinned.cast::<u8>());
    let download = |stream| {
        call!(driver::cuMemcpyDtoHAsync_v2(
            gpu.pinned.wrapping_add(8),
            array as u64,
            1usize,
            stream
        ))
    };
    // The upload sees a write that comes after the call, and the download lands only with the wait.
    unsafe { host.write(7) };
    assert_eq!((download(gpu.stream), unsafe { host.add(8).read() }), (0, 0));
    assert!(gpu.does(0) && unsafe { host.add(8).read() } == 7);

    assert!(!gpu.does(download(null_mut())), "the default stream");
    assert!(!gpu.does(gpu.upload(array, 9)), "past the end");
    let queued = gpu.upload(array, 8);
    call!(driver::cuMemFree_v2(array as u64));
    assert!(!gpu.does(queued), "an early free");
}

#[test]
fn wrong_products_are_refused() {
    use blas::cublasComputeType_t::{
        CUBLAS_COMPUTE_32F as PLAIN, CUBLAS_COMPUTE_32F_FAST_TF32 as TF32,
    };
    use blas::cublasOperation_t::{CUBLAS_OP_N as N, CUBLAS_OP_T as T};
    use blas::cudaDataType::{CUDA_R_16BF as BF16, CUDA_R_32F as F32};
    let (gpu, mut handle) = (Gpu::open(1), null_mut());
    call!(blas::cublasCreate_v2(&raw mut handle));
    call!(blas::cublasSetStream_v2(handle, gpu.stream as blas::cudaStream_t));
    call!(blas::cublasSetWorkspace_v2(handle, gpu.allocate(256), 256usize));
    let [a, b, c] = [2 * 4, 4 * 3, 2 * 3].map(|len| gpu.allocate(4 * len));
    let one: *const c_void = std::ptr::from_ref(&1f32).cast();
    #[rustfmt::skip]
    let product = |operation, lda: i32, [a_type, b_type]: [blas::cudaDataType; 2], compute, c: *mut c_void| {
        gpu.does(call!(blas::cublasGemmEx(
            handle, operation, N, 2, 3, 4, one, a.cast_const(), a_type, lda, b.cast_const(), b_type, 4,
            one, c, F32, 2, compute, blas::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT,
        )))
    };
    assert!(product(N, 2, [F32, F32], TF32, c) && product(T, 4, [BF16, BF16], PLAIN, c));
    assert!(!product(T, 2, [F32, F32], PLAIN, c), "a leading dimension below the rows");
    assert!(!product(N, 3, [F32, F32], PLAIN, c), "a matrix that leaves its allocation");
    assert!(!product(N, 2, [BF16, F32], PLAIN, c), "mixed operands");
    assert!(!product(N, 2, [BF16, BF16], TF32, c), "tf32 on bf16");
    assert!(!product(N, 2, [F32, F32], PLAIN, a), "a result on top of an operand");
}

#[test]
#[rustfmt::skip]
fn wrong_passes_of_cudnn_are_refused() {
    let gpu = Gpu::open(2);
    let (float, mode) = (cudnn::cudnnDataType_t::CUDNN_DATA_FLOAT, cudnn::cudnnForwardMode_t::CUDNN_FWD_MODE_TRAINING);
    let (mut handle, mut dropout, mut rnn, mut data, mut state) = (null_mut(), null_mut(), null_mut(), null_mut(), null_mut());
    let (none, no_lengths) = (null_mut::<c_void>(), null::<i32>());
    let describe = |data, lengths: [i32; 2]| {
        let packed = cudnn::cudnnRNNDataLayout_t::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
        call!(cudnn::cudnnSetRNNDataDescriptor(data, float, packed, 3, 2, 4, lengths.as_ptr(), none))
    };
    let (mut weight_bytes, mut work_bytes, mut reserve_bytes) = (0usize, 0usize, 0usize);
    let set_up = [
        call!(cudnn::cudnnCreate(&raw mut handle)),
        call!(cudnn::cudnnSetStream(handle, gpu.stream as cudnn::cudaStream_t)),
        call!(cudnn::cudnnCreateDropoutDescriptor(&raw mut dropout)),
        call!(cudnn::cudnnCreateRNNDescriptor(&raw mut rnn)),
        call!(cudnn::cudnnCreateRNNDataDescriptor(&raw mut data)),
        call!(cudnn::cudnnCreateTensorDescriptor(&raw mut state)),
        describe(data, [3, 1]),
        call!(cudnn::cudnnSetDropoutDescriptor(dropout, handle, 0f32, none, 0usize, 0u64)),
        call!(cudnn::cudnnSetTensorNdDescriptor(state, float, 3, [1, 2, 4].as_ptr(), [8, 4, 1].as_ptr())),
        call!(cudnn::cudnnSetRNNDescriptor_v8(
            rnn, cudnn::cudnnRNNAlgo_t::CUDNN_RNN_ALGO_STANDARD, cudnn::cudnnRNNMode_t::CUDNN_GRU,
            cudnn::cudnnRNNBiasMode_t::CUDNN_RNN_NO_BIAS, cudnn::cudnnDirectionMode_t::CUDNN_UNIDIRECTIONAL,
            cudnn::cudnnRNNInputMode_t::CUDNN_LINEAR_INPUT, float, float, cudnn::cudnnMathType_t::CUDNN_FMA_MATH,
            4, 4, 4, 1, dropout, 0u32,
        )),
        call!(cudnn::cudnnGetRNNWeightSpaceSize(handle, rnn, &raw mut weight_bytes)),
        call!(cudnn::cudnnGetRNNTempSpaceSizes(handle, rnn, mode, data, &raw mut work_bytes, &raw mut reserve_bytes)),
    ];
    assert_eq!(set_up, [0; 12]);
    let [x, y, short, weights, work, reserve] =
        [64, 64, 63, weight_bytes, work_bytes, reserve_bytes].map(|len| gpu.allocate(len));
    let forward = |y: *mut c_void, work_bytes: usize| gpu.does(call!(cudnn::cudnnRNNForward(
        handle, rnn, mode, no_lengths, data, x, data, y, state, none, none, state, none, none,
        weight_bytes, weights, work_bytes, work, reserve_bytes, reserve,
    )));
    let backward_data = || gpu.does(call!(cudnn::cudnnRNNBackwardData_v8(
        handle, rnn, no_lengths, data, y, y, data, x, state, none, none, none, state, none, none, none,
        weight_bytes, weights, work_bytes, work, reserve_bytes, reserve,
    )));
    let backward_weights = || gpu.does(call!(cudnn::cudnnRNNBackwardWeights_v8(
        handle, rnn, cudnn::cudnnWgradMode_t::CUDNN_WGRAD_MODE_ADD, no_lengths, data, x, state, none, data, y,
        weight_bytes, weights, work_bytes, work, reserve_bytes, reserve,
    )));
    assert_eq!([forward(y, work_bytes), backward_data(), backward_weights()], [true; 3]);
    assert_eq!([forward(y, work_bytes - 1), forward(none, work_bytes), forward(short, work_bytes), backward_data()], [false; 4]);
    assert_eq!([forward(y, work_bytes), backward_weights()], [true, false]);
    unsafe { gpu.pinned.write_bytes(9, 1) };
    for changed in [y, reserve] {
        assert!(forward(y, work_bytes) && gpu.does(gpu.upload(changed, 1)));
        assert!(!backward_data());
    }
    assert!(describe(data, [1, 3]) != 0 && describe(data, [3, 0]) != 0);
}
