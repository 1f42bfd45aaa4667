//! Seeded random numbers.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};
use serde::{Deserialize, Serialize};

/// The generator behind initialisation, dropout, shuffling and sampling: xoshiro256++.
///
/// The conversions from its bits are fixed here, so a seed keeps its meaning when dependencies change.
///
/// ```
/// use packrnn::{Linear, Module, Rng};
///
/// let (a, b) = (Linear::new(8, 3, &mut Rng::new(1))?, Linear::new(8, 3, &mut Rng::new(1))?);
/// assert_eq!(a.weights(), b.weights());
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    /// A generator whose every draw follows from `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// A new, independent generator, seeded from this one.
    pub fn fork(&mut self) -> Self {
        Self::new(self.bits())
    }

    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// An integer below `bound`, or 0 if `bound` is 0.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    /// A number spread evenly from `low` to `high`.
    pub fn uniform(&mut self, low: f32, high: f32) -> f32 {
        let share = (self.bits() >> 40) as f32 / (1 << 24) as f32;
        if (high - low).is_finite() {
            low + (high - low) * share
        } else {
            // Finite bounds can lie further apart than the largest f32.
            low * (1.0 - share) + high * share
        }
    }

    /// A number from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        let radius = (-2.0 * (1.0 - self.uniform(0.0, 1.0)).ln()).sqrt();
        radius * self.uniform(0.0, std::f32::consts::TAU).cos()
    }

    /// The number of one of `weights`, with a chance in proportion to it. One must be above zero.
    pub(crate) fn weighted(&mut self, weights: impl Iterator<Item = f64> + Clone) -> usize {
        let mut left = f64::from(self.uniform(0.0, 1.0)) * weights.clone().sum::<f64>();
        for (number, weight) in weights.enumerate() {
            left -= weight;
            if left < 0.0 {
                return number;
            }
        }
        0
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
