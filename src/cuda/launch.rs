//! Starting a kernel, and laying out its arguments as C does.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};

use super::array::Array;
use super::gpu::Gpu;
use super::matrix::Matrix;
use crate::Result;

/// The threads in every block. `common.cuh` has the same numbers.
const THREADS: usize = 256;
const WARP: usize = 32;
const SHARED_BYTES: usize = THREADS * size_of::<f32>();
/// Enough blocks to fill a multiprocessor twice over. Each loops until the work is done.
const BLOCKS_PER_MULTIPROCESSOR: usize = 16;

/// The marks in `cuLaunchKernel`'s list of extras.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// How many pieces of work a kernel has, and who takes one.
#[derive(Clone, Copy)]
pub enum Work {
    Threads(usize),
    Warps(usize),
    Blocks(usize),
}

impl Gpu {
    /// Queues a kernel, unless it has no work. The arguments must be those of its source, in order.
    pub(super) fn launch(
        &self,
        kernel: &str,
        work: Work,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        self.launch_rows(kernel, 1, work, arguments)
    }

    /// As [`Self::launch`], on a grid with several rows. `work` is that of the busiest.
    pub(super) fn launch_rows(
        &self,
        kernel: &str,
        rows: usize,
        work: Work,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let blocks = match work {
            Work::Threads(count) => count.div_ceil(THREADS),
            Work::Warps(count) => count.div_ceil(THREADS / WARP),
            Work::Blocks(count) => count,
        };
        let blocks = blocks.min(BLOCKS_PER_MULTIPROCESSOR * self.hardware.multiprocessors);
        if blocks == 0 {
            return Ok(());
        }
        let mut packed = Packed(Vec::with_capacity(512));
        packed.fields(arguments);
        let mut size = packed.0.len();
        let mut extras: [*mut c_void; 5] = [
            without_provenance_mut(BUFFER_POINTER),
            packed.0.as_mut_ptr().cast(),
            without_provenance_mut(BUFFER_SIZE),
            (&raw mut size).cast(),
            without_provenance_mut(END),
        ];
        let queue = self.queue()?;
        // SAFETY: the driver copies the arguments before it returns. A kernel stays within its views,
        // whose memory only later work on this stream can get.
        #[expect(unsafe_code)]
        unsafe {
            self.driver.cuLaunchKernel(
                self.kernels[kernel],
                blocks as u32,
                rows as u32,
                1,
                THREADS as u32,
                1,
                1,
                SHARED_BYTES as u32,
                queue.stream,
                null_mut(),
                extras.as_mut_ptr(),
            )
        }
    }
}

/// A kernel's arguments, each number at a multiple of its size.
pub struct Packed(Vec<u8>);

impl Packed {
    /// The fields of a struct. One with an 8-byte field must start with one, and end on a multiple of
    /// 8 bytes, unless an 8-byte number follows it.
    pub fn fields(&mut self, fields: &[&dyn Argument]) {
        for field in fields {
            field.pack(self);
        }
    }

    pub fn zeros(&mut self, words: usize) {
        for _ in 0..words {
            0u64.pack(self);
        }
    }

    /// A C array of `len` structs, of which the kernel reads only the given ones. There must be one.
    pub fn array(&mut self, items: &[impl Argument], len: usize) {
        let start = self.0.len().next_multiple_of(8);
        for item in items {
            item.pack(self);
        }
        self.0.resize(start + (self.0.len() - start) / items.len() * len, 0);
    }
}

pub trait Argument {
    fn pack(&self, out: &mut Packed);
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Argument for $number {
            fn pack(&self, out: &mut Packed) {
                out.0.resize(out.0.len().next_multiple_of(size_of::<Self>()), 0);
                out.0.extend(self.to_ne_bytes());
            }
        }
    )*};
}
numbers!(u32, u64, f32, f64);

/// A `Size`.
impl Argument for usize {
    fn pack(&self, out: &mut Packed) {
        (*self as u64).pack(out);
    }
}

/// A `List`.
impl Argument for Array {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.address(), &self.len()]);
    }
}

impl Argument for Option<&Array> {
    fn pack(&self, out: &mut Packed) {
        match self {
            Some(array) => array.pack(out),
            None => out.zeros(2),
        }
    }
}

impl Argument for Matrix {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.array.address(), &self.rows, &self.cols, &self.stride]);
    }
}

impl Argument for Option<&Matrix> {
    fn pack(&self, out: &mut Packed) {
        match self {
            Some(matrix) => matrix.pack(out),
            None => out.zeros(4),
        }
    }
}
