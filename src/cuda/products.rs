//! Matrix products, on cuBLAS.
//!
//! cuBLAS's matrices are column-major, so it sees each of ours as its transpose. Since the transpose of
//! `a b` is `bᵀ aᵀ`, it gets the two sides in the other order.

use super::api::{
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_GEMM_DFALT, CUBLAS_OP_N, CUBLAS_OP_T,
    CUDA_R_16BF, CUDA_R_32F,
};
use super::array::Element;
use super::kernels::copy::{converted, fill};
use super::matrix::Matrix;
use crate::primitives::Transposed;
use crate::{Error, Precision, Result};

/// What a product is added to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Zero,
    Output,
}

fn narrow(size: usize) -> Result<i32> {
    i32::try_from(size).map_err(|_| Error::device(format!("cuBLAS cannot take a size of {size}")))
}

fn operation(is_transposed: bool) -> i32 {
    if is_transposed { CUBLAS_OP_T } else { CUBLAS_OP_N }
}

/// `out = start + a b`, where `out` is f32. In bf16, a side that is not rounded yet is rounded first.
pub fn product(
    out: &Matrix,
    start: Start,
    a: &Matrix,
    b: &Matrix,
    transposed: Transposed,
    precision: Precision,
) -> Result<()> {
    let (a_turned, b_turned) = (transposed == Transposed::Left, transposed == Transposed::Right);
    let (rows, depth) = if a_turned { (a.cols, a.rows) } else { (a.rows, a.cols) };
    let b_shape = if b_turned { (b.cols, b.rows) } else { (b.rows, b.cols) };
    assert_eq!((rows, b_shape), (out.rows, (depth, out.cols)));
    if out.len() == 0 || depth == 0 {
        return if start == Start::Zero { fill(out, 0.0) } else { Ok(()) };
    }
    let element = Element::of(precision);
    let (a, b) = (converted(a, element)?, converted(b, element)?);
    let operand_type = if element == Element::Bf16 { CUDA_R_16BF } else { CUDA_R_32F };
    let compute_type = match precision {
        Precision::Tf32 if out.gpu().hardware.has_tf32() => CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => CUBLAS_COMPUTE_32F,
    };
    let (gpu, beta) = (out.gpu(), if start == Start::Zero { 0.0 } else { 1.0 });
    let queue = gpu.queue()?;
    // SAFETY: the shapes were checked above, and each matrix lies in its array.
    #[expect(unsafe_code)]
    unsafe {
        gpu.blas.cublasGemmEx(
            queue.blas,
            operation(b_turned),
            operation(a_turned),
            narrow(out.cols)?,
            narrow(out.rows)?,
            narrow(depth)?,
            &1.0,
            b.array.address(),
            operand_type,
            narrow(b.stride)?,
            a.array.address(),
            operand_type,
            narrow(a.stride)?,
            &beta,
            out.array.address(),
            CUDA_R_32F,
            narrow(out.stride)?,
            compute_type,
            CUBLAS_GEMM_DFALT,
        )
    }
}

/// Each row of `a` and of `b` holds one matrix, and that row of `out` gets their product of `rows`
/// by `cols`, in f32.
pub fn batched_product(
    out: &Matrix,
    a: &Matrix,
    b: &Matrix,
    transposed: Transposed,
    rows: usize,
    cols: usize,
) -> Result<()> {
    if out.len() == 0 || a.cols == 0 {
        return fill(out, 0.0);
    }
    let (a_turned, b_turned) = (transposed == Transposed::Left, transposed == Transposed::Right);
    let (gpu, depth) = (out.gpu(), a.cols / rows);
    assert_eq!((a.rows, b.rows, b.cols, out.cols), (out.rows, out.rows, depth * cols, rows * cols));
    let queue = gpu.queue()?;
    // SAFETY: as in `product`.
    #[expect(unsafe_code)]
    unsafe {
        gpu.blas.cublasGemmStridedBatchedEx(
            queue.blas,
            operation(b_turned),
            operation(a_turned),
            narrow(cols)?,
            narrow(rows)?,
            narrow(depth)?,
            &1.0,
            b.array.address(),
            CUDA_R_32F,
            narrow(if b_turned { depth } else { cols })?,
            b.stride as i64,
            a.array.address(),
            CUDA_R_32F,
            narrow(if a_turned { rows } else { depth })?,
            a.stride as i64,
            &0.0,
            out.array.address(),
            CUDA_R_32F,
            narrow(cols)?,
            out.stride as i64,
            narrow(out.rows)?,
            CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DFALT,
        )
    }
}
