//! One step of one parameter, over all of it or over the rows that have a gradient.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{check_non_negative, ensure};
use crate::kernels::update::{Adam, Momentum, Slope, adam, descend, descend_with_momentum};
use crate::kernels::{Buffer, parallel};
use crate::param::Gradient;
use crate::shape::fold;
use crate::{Param, Result, Tensor};

/// The kinds of [`Optimizer`](super::Optimizer).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// [`Optimizer::sgd`](super::Optimizer::sgd).
    Sgd,
    /// [`Optimizer::adam`](super::Optimizer::adam).
    Adam,
    /// [`Optimizer::adamw`](super::Optimizer::adamw).
    Adamw,
    /// [`Optimizer::lazy_adam`](super::Optimizer::lazy_adam).
    LazyAdam,
}

/// The settings for one parameter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Update {
    pub rule: Algorithm,
    pub rate: f32,
    pub weight_decay: f32,
    pub momentum: f32,
    pub nesterov: bool,
    pub betas: [f32; 2],
    pub epsilon: f32,
}

impl Update {
    pub fn check(&self) -> Result<()> {
        check_non_negative("rate", self.rate)?;
        check_non_negative("weight_decay", self.weight_decay)?;
        for (name, share) in
            [("momentum", self.momentum), ("betas", self.betas[0]), ("betas", self.betas[1])]
        {
            ensure((0.0..1.0).contains(&share), name, "0 or more, and below 1", share)?;
        }
        ensure(self.epsilon > 0.0, "epsilon", "a positive number", self.epsilon)?;
        ensure(
            self.momentum == 0.0 || self.rule == Algorithm::Sgd,
            "momentum",
            "SGD",
            format_args!("{:?}", self.rule),
        )?;
        ensure(!self.nesterov || self.momentum > 0.0, "nesterov", "a momentum", "none")
    }

    /// PyTorch's names for what the rule keeps beside a parameter.
    pub fn buffer_names(&self) -> &'static [&'static str] {
        match self.rule {
            Algorithm::Sgd if self.momentum == 0.0 => &[],
            Algorithm::Sgd => &["momentum_buffer"],
            _ => &["exp_avg", "exp_avg_sq"],
        }
    }

    /// Takes step number `step`, from 1, along `scale` times `gradient`.
    pub fn apply(
        &self,
        step: u64,
        param: &mut Param,
        buffers: &mut [Tensor],
        gradient: &Gradient,
        scale: f32,
    ) -> Result<()> {
        let forgets = self.momentum > 0.0 || self.weight_decay > 0.0;
        let by_row = matches!(gradient, Gradient::Rows(_))
            && (self.rule == Algorithm::LazyAdam || self.rule == Algorithm::Sgd && !forgets);
        let decoupled = self.rule == Algorithm::Adamw;
        let slope = Slope { scale, decay: if decoupled { 0.0 } else { self.weight_decay } };
        let width = fold(param.shape(), param.shape().len().min(1)).1;
        let (weights, pass) = (param.values_mut()?, Pass { gradient, width, by_row });
        match (self.rule, buffers) {
            (Algorithm::Sgd, [velocity]) if self.momentum > 0.0 => {
                let rule =
                    Momentum { rate: self.rate, momentum: self.momentum, nesterov: self.nesterov };
                pass.run([weights, velocity.values_mut()?], |own, g| {
                    descend_with_momentum(slope, rule, own, g)
                })
            }
            (_, [mean, square]) => {
                let [first, second] =
                    self.betas.map(|beta| 1.0 - f64::from(beta).powf(step as f64));
                let rule = Adam {
                    rate: (f64::from(self.rate) * second.sqrt() / first) as f32,
                    betas: self.betas,
                    // `SparseAdam` leaves epsilon out of the bias correction.
                    epsilon: if by_row {
                        self.epsilon
                    } else {
                        self.epsilon * second.sqrt() as f32
                    },
                    shrink: if decoupled { 1.0 - self.rate * self.weight_decay } else { 1.0 },
                };
                pass.run([weights, mean.values_mut()?, square.values_mut()?], |own, g| {
                    adam(slope, rule, own, g)
                })
            }
            _ => pass.run([weights], |[weights], g| descend(slope, self.rate, weights, g)),
        }
    }
}

struct Pass<'a> {
    gradient: &'a Gradient,
    width: usize,
    /// Whether rows without a gradient are left alone.
    by_row: bool,
}

impl Pass<'_> {
    /// Calls `kernel` on matching parts of a parameter, its buffers and its gradient.
    fn run<const N: usize>(
        &self,
        mut slices: [&mut [f32]; N],
        kernel: impl Fn([&mut [f32]; N], &[f32]) + Sync,
    ) -> Result<()> {
        let (values, width) = (self.gradient.stored().values()?, self.width);
        match self.gradient {
            Gradient::Dense(_) => {
                parallel::for_chunks(slices, |range, own| kernel(own, &values[range]))
            }
            Gradient::Rows(sparse) if self.by_row => {
                let (rows, mut taken) = (sparse.rows(), 0);
                let share = |indices: Range<usize>| {
                    let (first, end) = (taken, rows[indices.end - 1] + 1);
                    taken = end;
                    (
                        indices,
                        first,
                        slices.each_mut().map(|rest| {
                            rest.split_off_mut(..(end - first) * width)
                                .expect("rows are in the table")
                        }),
                    )
                };
                let shares =
                    parallel::even_parts(rows.len(), parallel::CHUNK.div_ceil(width)).map(share);
                parallel::for_items(shares, |(indices, first, mut own)| {
                    for index in indices {
                        let row = own
                            .each_mut()
                            .map(|table| &mut table[(rows[index] - first) * width..][..width]);
                        kernel(row, &values[index * width..][..width]);
                    }
                });
            }
            Gradient::Rows(sparse) => parallel::for_chunks(slices, |range, own| {
                let (rows, mut dense) = (sparse.rows(), Buffer::filled(range.len(), 0.0));
                for index in rows.partition_point(|row| (row + 1) * width <= range.start)
                    ..rows.partition_point(|row| row * width < range.end)
                {
                    let start = rows[index] * width;
                    let (from, to) = (start.max(range.start), (start + width).min(range.end));
                    dense[from - range.start..to - range.start]
                        .copy_from_slice(&values[index * width..][from - start..to - start]);
                }
                kernel(own, &dense)
            }),
        }
        Ok(())
    }
}
