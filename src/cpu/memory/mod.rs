//! Floats on the host: buffers, the pool that recycles them, and views of them as matrices.

mod buffer;
mod lookahead;
mod mat_buf;
mod matrix;
mod pool;

pub use buffer::{Buffer, LINE};
pub use lookahead::{Lookahead, Region, prefetch, prefetch_row};
pub use mat_buf::MatBuf;
pub use matrix::{Mat, MatMut, Rows, SharedMat};
pub use pool::release_buffers;
