//! Numbers in a GPU's memory.

use std::ops::Range;
use std::sync::Arc;

use super::api::Address;
use super::gpu::Gpu;
use super::pool::{ALIGNMENT, Block};
use crate::{Precision, Result};

/// What an array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    Bf16,
    F64,
    /// A row number, or one 32-bit field of a kernel's struct.
    Word,
    Byte,
}

impl Element {
    /// That of the operands of a product.
    pub fn of(precision: Precision) -> Self {
        match precision {
            Precision::F32 | Precision::Tf32 => Self::F32,
            Precision::Bf16 => Self::Bf16,
            Precision::Int8 => unreachable!("a GPU refuses int8"),
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 | Self::Word => 4,
            Self::Bf16 => 2,
            Self::Byte => 1,
        }
    }
}

#[derive(Debug)]
struct Allocation {
    gpu: &'static Gpu,
    block: Block,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.gpu.recycle(self.block);
    }
}

/// A clone or a slice shares the memory. Kernels write through a shared reference, so whoever passes
/// an array as a result must know that it is new, or [unique](Self::is_unique).
#[derive(Clone, Debug)]
pub struct Array {
    allocation: Arc<Allocation>,
    start: usize,
    len: usize,
    element: Element,
}

impl Array {
    pub fn unfilled(gpu: &'static Gpu, len: usize, element: Element) -> Result<Self> {
        let allocation = Allocation { gpu, block: gpu.allocate(len * element.bytes())? };
        Ok(Self { allocation: Arc::new(allocation), start: 0, len, element })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.allocation.gpu
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn bytes(&self) -> usize {
        self.len * self.element.bytes()
    }

    pub fn address(&self) -> Address {
        self.allocation.block.address + (self.start * self.element.bytes()) as Address
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { start: self.start + range.start, len: range.len(), ..self.clone() }
    }

    /// The bytes of a new array, as other elements.
    pub(super) fn reinterpreted(self, element: Element) -> Self {
        assert_eq!(self.start, 0);
        Self { len: self.bytes() / element.bytes(), element, ..self }
    }

    /// Whether it starts as a new array does. cuDNN needs that, and cuBLAS's rounding depends on it.
    pub fn is_aligned(&self) -> bool {
        self.address().is_multiple_of(ALIGNMENT as Address)
    }

    /// Whether no other array has any of this memory.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.allocation) == 1
    }
}
