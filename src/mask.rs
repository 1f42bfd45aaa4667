//! Dropout masks, as a function of a seed and a position. Nothing is stored, and every thread and
//! every device gets the same mask.

#[derive(Clone, Copy, Debug)]
pub struct Mask {
    pub seed: u64,
    /// A position is dropped if 24 bits of its hash are below this.
    pub threshold: u32,
    pub scale: f32,
}

/// The 32-bit finaliser of MurmurHash3, whose constants make each input bit flip half of the output.
#[inline(always)]
fn mix(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

impl Mask {
    /// Drops with probability `p`, and scales the rest by `1 / (1 - p)`.
    pub fn new(seed: u64, p: f32) -> Self {
        Self {
            seed,
            threshold: (p * (1 << 24) as f32) as u32,
            scale: if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 },
        }
    }

    /// What the value at `position` is multiplied by.
    #[inline(always)]
    pub fn factor(self, position: usize) -> f32 {
        let hash =
            mix(mix(position as u32 ^ self.seed as u32).wrapping_add((self.seed >> 32) as u32));
        if hash >> 8 < self.threshold { 0.0 } else { self.scale }
    }
}
