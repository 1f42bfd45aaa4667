//! Examples grouped into batches.

use serde::{Deserialize, Serialize};

use crate::error::check_positive;
use crate::{Result, Rng};

/// How examples of any kind are grouped into batches, given only their lengths.
///
/// A pack has no padding, but batching examples of similar length is still faster. It avoids many late
/// steps in which only a few sequences are running.
///
/// ```
/// use packrnn::{Rng, text::Batching};
///
/// let mut batches = Batching::tokens(10).bucketed(100).shuffled(&[9, 2, 3, 9, 4], &mut Rng::new(1))?;
/// batches.sort();
/// assert_eq!(batches, [vec![0], vec![1, 2, 4], vec![3]]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batching {
    size: usize,
    by_tokens: bool,
    pool: usize,
}

impl Batching {
    /// Batches of `count` examples.
    pub fn sequences(count: usize) -> Self {
        Self { size: count, by_tokens: false, pool: 0 }
    }

    /// Batches whose lengths sum to at most `budget`. A longer example is a batch by itself.
    pub fn tokens(budget: usize) -> Self {
        Self { size: budget, by_tokens: true, pool: 0 }
    }

    /// Sorts by length within pools of this many batches. 0 turns it off.
    #[must_use]
    pub fn bucketed(self, pool: usize) -> Self {
        Self { pool, ..self }
    }

    /// The examples' numbers, in random batches in a random order.
    ///
    /// # Errors
    /// If the size of a batch is 0.
    pub fn shuffled(&self, lengths: &[usize], rng: &mut Rng) -> Result<Vec<Vec<usize>>> {
        let mut order: Vec<_> = (0..lengths.len()).collect();
        rng.shuffle(&mut order);
        let mut batches = self.group(order, lengths)?;
        rng.shuffle(&mut batches);
        Ok(batches)
    }

    /// As [`Self::shuffled`], in the order given apart from any bucketing.
    pub fn in_order(&self, lengths: &[usize]) -> Result<Vec<Vec<usize>>> {
        self.group((0..lengths.len()).collect(), lengths)
    }

    fn group(&self, order: Vec<usize>, lengths: &[usize]) -> Result<Vec<Vec<usize>>> {
        check_positive("batch size", self.size)?;
        let cost = |index: usize| if self.by_tokens { lengths[index].max(1) } else { 1 };
        if self.pool == 0 {
            return Ok(fill(order, self.size, cost));
        }
        let sorted = |mut pool: Vec<usize>| {
            pool.sort_by_key(|&index| lengths[index]);
            fill(pool, self.size, cost)
        };
        Ok(fill(order, self.size.saturating_mul(self.pool), cost)
            .into_iter()
            .flat_map(sorted)
            .collect())
    }
}

/// Cuts `order` into runs that each cost at most `budget`, or hold one example.
fn fill(order: Vec<usize>, budget: usize, cost: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
    let (mut runs, mut left) = (Vec::<Vec<usize>>::new(), 0usize);
    for index in order {
        match runs.last_mut().filter(|_| cost(index) <= left) {
            Some(run) => run.push(index),
            None => {
                runs.push(vec![index]);
                left = budget;
            }
        }
        left = left.saturating_sub(cost(index));
    }
    runs
}
