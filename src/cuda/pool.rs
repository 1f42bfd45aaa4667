//! A GPU's idle memory. The driver's own allocator is slow, and freeing through it waits for the GPU.

use std::collections::BTreeMap;

use super::api::Address;

/// The driver starts every allocation at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// One allocation of the driver's.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub address: Address,
    pub bytes: usize,
}

/// Blocks by their size.
#[derive(Default)]
pub struct Pool(BTreeMap<usize, Vec<Address>>);

impl Pool {
    /// What to ask the driver for. Rounding up lets a slightly larger batch use the block later.
    pub fn block_size(bytes: usize) -> usize {
        bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 8).max(ALIGNMENT))
    }

    /// The smallest block that has room, unless it is over twice as large as need be.
    pub fn take(&mut self, bytes: usize) -> Option<Block> {
        let mut fitting = self.0.range_mut(bytes..=2 * bytes.max(ALIGNMENT));
        fitting.find_map(|(&bytes, idle)| Some(Block { address: idle.pop()?, bytes }))
    }

    pub fn give_back(&mut self, block: Block) {
        self.0.entry(block.bytes).or_default().push(block.address);
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Address> + use<> {
        std::mem::take(&mut self.0).into_values().flatten()
    }
}
