//! cuBLAS's two products, in plain loops. The real library checks nothing without a GPU, so the rules
//! here are those of its documentation. Matrices are column-major.

use std::ffi::c_char;
use std::ops::Range;

use crate::machine::{
    Checked, EXPLANATION, check_stream, count, current_gpu, enqueue, gpu_bytes, require, status,
};

const INVALID_VALUE: i32 = 7;

const F32: i32 = 0;
const BF16: i32 = 14;
const COMPUTE_F32: i32 = 68;
const COMPUTE_TF32: i32 = 77;
const DEFAULT_ALGORITHM: i32 = -1;

#[derive(Default)]
struct Handle {
    stream: usize,
    has_workspace: bool,
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    130_100
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(_status: i32) -> *const c_char {
    EXPLANATION
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(handle: &mut *mut Handle) -> i32 {
    status(INVALID_VALUE, || current_gpu().map(|_| *handle = Box::leak(Box::default())))
}

/// Setting the stream resets the workspace.
#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: &mut Handle, stream: usize) -> i32 {
    *handle = Handle { stream, has_workspace: false };
    status(INVALID_VALUE, || check_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetWorkspace_v2(handle: &mut Handle, address: usize, len: usize) -> i32 {
    handle.has_workspace = true;
    status(INVALID_VALUE, || {
        gpu_bytes(address, len)?;
        require(address.is_multiple_of(256), "the workspace is not aligned")
    })
}

/// A matrix as it is stored, or the first of a batch.
#[derive(Clone, Copy)]
struct Stored {
    address: usize,
    element_bytes: usize,
    rows: usize,
    cols: usize,
    leading: usize,
    is_transposed: bool,
    /// The elements from one matrix of the batch to the next.
    stride: usize,
}

impl Stored {
    /// `rows` and `cols` are those after the `operation`.
    fn new(
        operation: i32,
        [rows, cols]: [i32; 2],
        (address, kind, leading, stride): (usize, i32, i32, i64),
    ) -> Checked<Self> {
        require((0..=2).contains(&operation), "an operation is unknown")?;
        require(rows >= 0 && cols >= 0 && stride >= 0, "a size is negative")?;
        let is_transposed = operation != 0;
        let (rows, cols) = if is_transposed { (cols, rows) } else { (rows, cols) };
        require(leading >= rows.max(1), "a leading dimension is below the rows, or below 1")?;
        let element_bytes = if kind == BF16 { 2 } else { 4 };
        require(address.is_multiple_of(element_bytes), "a matrix is not aligned")?;
        let [rows, cols, leading] = [rows, cols, leading].map(|size| size as usize);
        Ok(Self {
            address,
            element_bytes,
            rows,
            cols,
            leading,
            is_transposed,
            stride: stride as usize,
        })
    }

    /// From the first element of one matrix of the batch to its last.
    fn extent(self, index: usize) -> Range<usize> {
        let start = self.address + index * self.stride * self.element_bytes;
        let len =
            if self.rows * self.cols == 0 { 0 } else { (self.cols - 1) * self.leading + self.rows };
        start..start + len * self.element_bytes
    }

    fn bytes(self, index: usize) -> Checked<&'static mut [u8]> {
        gpu_bytes(self.extent(index).start, self.extent(index).len())
    }

    /// An element of the matrix after its operation. A tensor core keeps 10 bits of an f32's mantissa.
    fn get(self, bytes: &[u8], row: usize, col: usize, in_tf32: bool) -> f64 {
        let (row, col) = if self.is_transposed { (col, row) } else { (row, col) };
        let own = &bytes[(col * self.leading + row) * self.element_bytes..];
        let bits = match self.element_bytes {
            2 => u32::from_le_bytes([0, 0, own[0], own[1]]),
            _ => u32::from_le_bytes([own[0], own[1], own[2], own[3]]),
        };
        f32::from_bits(if in_tf32 { bits.saturating_add(1 << 12) & !0x1fff } else { bits }).into()
    }
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cublasGemmEx(
    handle: &Handle, a_operation: i32, b_operation: i32, m: i32, n: i32, k: i32, alpha: &f32,
    a: usize, a_type: i32, lda: i32, b: usize, b_type: i32, ldb: i32, beta: &f32,
    c: usize, c_type: i32, ldc: i32, compute_type: i32, algorithm: i32,
) -> i32 {
    cublasGemmStridedBatchedEx(
        handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
        beta, c, c_type, ldc, 0, 1, compute_type, algorithm,
    )
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cublasGemmStridedBatchedEx(
    handle: &Handle, a_operation: i32, b_operation: i32, m: i32, n: i32, k: i32, alpha: &f32,
    a: usize, a_type: i32, lda: i32, a_stride: i64, b: usize, b_type: i32, ldb: i32, b_stride: i64,
    beta: &f32, c: usize, c_type: i32, ldc: i32, c_stride: i64, batch: i32, compute_type: i32,
    algorithm: i32,
) -> i32 {
    count("products", 1);
    status(INVALID_VALUE, || {
        let types = (compute_type, a_type, b_type, c_type);
        let is_known = matches!(types, (COMPUTE_F32 | COMPUTE_TF32, F32, F32, F32) | (COMPUTE_F32, BF16, BF16, F32));
        require(is_known && algorithm == DEFAULT_ALGORITHM, "the types or the algorithm are unfit")?;
        require(handle.has_workspace, "without a workspace of its own, cuBLAS allocates")?;
        require(batch >= 0, "the batch is negative")?;
        let a = Stored::new(a_operation, [m, k], (a, a_type, lda, a_stride))?;
        let b = Stored::new(b_operation, [k, n], (b, b_type, ldb, b_stride))?;
        let c = Stored::new(0, [m, n], (c, c_type, ldc, c_stride))?;
        require(batch < 2 || 4 * c.stride >= c.extent(0).len(), "the results overlap each other")?;
        let product = Product {
            a, b, c, depth: k as usize, alpha: *alpha, beta: *beta, in_tf32: compute_type == COMPUTE_TF32,
        };
        enqueue(handle.stream, move || (0..batch as usize).try_for_each(|index| product.run(index)))
    })
}

/// `c = alpha a b + beta c`.
struct Product {
    a: Stored,
    b: Stored,
    c: Stored,
    depth: usize,
    alpha: f32,
    beta: f32,
    in_tf32: bool,
}

impl Product {
    fn run(&self, index: usize) -> Checked {
        let &Self { a, b, c, depth, alpha, beta, in_tf32 } = self;
        let written = c.extent(index);
        for read in [a.extent(index), b.extent(index)] {
            require(read.end <= written.start || written.end <= read.start, "c overlaps a or b")?;
        }
        let (a_bytes, b_bytes, c_bytes) = (a.bytes(index)?, b.bytes(index)?, c.bytes(index)?);
        let rows: Vec<Vec<_>> = (0..c.rows)
            .map(|row| (0..depth).map(|at| a.get(a_bytes, row, at, in_tf32)).collect())
            .collect();
        for col in 0..c.cols {
            let column: Vec<_> = (0..depth).map(|at| b.get(b_bytes, at, col, in_tf32)).collect();
            for (row, own) in rows.iter().enumerate() {
                let sum: f64 = own.iter().zip(&column).map(|(x, y)| x * y).sum();
                // With a beta of 0 the result is not read, and may hold NaN.
                let earlier = if beta == 0.0 { 0.0 } else { c.get(c_bytes, row, col, false) };
                let result = (f64::from(alpha) * sum + f64::from(beta) * earlier) as f32;
                c_bytes[4 * (col * c.leading + row)..][..4].copy_from_slice(&result.to_le_bytes());
            }
        }
        Ok(())
    }
}
