//! Optimiser updates, each one pass over memory.

use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Matrix};
use crate::indices::Indices;
use crate::primitives::{Adam, Momentum, Rmsprop, Rule, Update};

/// A gradient with all that its update reads, so that the update needs no more memory.
pub enum Gradient {
    Dense(Array),
    Rows { rows: Array, values: Matrix },
}

impl Gradient {
    /// The gradients of some rising rows of a table.
    pub fn of_rows(rows: &Indices, values: Matrix) -> Result<Self> {
        Ok(Self::Rows { rows: Array::of_indices(values.gpu(), rows)?, values })
    }
}

impl Argument for Update {
    fn pack(&self, out: &mut Packed) {
        let unused = Adam { beta1: 0.0, beta2: 0.0, epsilon: 0.0, shrink: 1.0 };
        // The numbers are those of `update.cu`.
        let (rule, Adam { beta1, beta2, epsilon, shrink }): (u32, _) = match self.rule {
            Rule::Sgd => (0, unused),
            Rule::Momentum(Momentum { momentum, nesterov }) => {
                (if nesterov { 2 } else { 1 }, Adam { beta1: momentum, ..unused })
            }
            Rule::Adam(adam) => (3, adam),
            Rule::Rmsprop(Rmsprop { alpha, epsilon, momentum, is_centred }) => (
                if is_centred { 5 } else { 4 },
                Adam { beta1: momentum, beta2: alpha, epsilon, ..unused },
            ),
        };
        out.fields(&[
            &rule,
            &self.scale,
            &self.decay,
            &self.rate,
            &beta1,
            &beta2,
            &epsilon,
            &shrink,
        ]);
    }
}

/// `buffers` are those that the rule keeps, each as long as `weights`.
pub fn update(
    update: Update,
    weights: &Array,
    buffers: &[Array],
    gradient: &Gradient,
) -> Result<()> {
    let (gpu, [first, second, third]) = (weights.gpu(), [0, 1, 2].map(|index| buffers.get(index)));
    match gradient {
        Gradient::Dense(values) => {
            let work = Work::Threads(weights.len());
            gpu.launch("update_all", work, &[weights, &first, &second, &third, values, &update])
        }
        Gradient::Rows { rows, values } => {
            let (kernel, work) = if update.skips_absent_rows {
                ("update_given_rows", Work::Threads(values.len()))
            } else {
                ("update_every_row", Work::Threads(weights.len()))
            };
            gpu.launch(kernel, work, &[weights, &first, &second, &third, rows, values, &update])
        }
    }
}
