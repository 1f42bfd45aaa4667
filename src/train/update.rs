//! One parameter's settings, and the update that they give at each step.

use serde::{Deserialize, Serialize};

use crate::error::{check_non_negative, ensure};
use crate::ops::{self, Gradient};
use crate::primitives::{Adam, Momentum, Rmsprop, Rule, Update};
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
    /// [`Optimizer::rmsprop`](super::Optimizer::rmsprop).
    Rmsprop,
    /// [`Optimizer::centered_rmsprop`](super::Optimizer::centered_rmsprop).
    CenteredRmsprop,
}

impl Algorithm {
    pub(super) fn is_rmsprop(self) -> bool {
        matches!(self, Self::Rmsprop | Self::CenteredRmsprop)
    }
}

/// The settings for one parameter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub rule: Algorithm,
    pub rate: f32,
    pub weight_decay: f32,
    pub momentum: f32,
    pub nesterov: bool,
    pub beta1: f32,
    /// It is also RMSprop's alpha.
    pub beta2: f32,
    pub epsilon: f32,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        check_non_negative("rate", self.rate)?;
        check_non_negative("weight_decay", self.weight_decay)?;
        let second = if self.rule.is_rmsprop() { "alpha" } else { "betas" };
        for (name, value) in
            [("momentum", self.momentum), ("betas", self.beta1), (second, self.beta2)]
        {
            ensure((0.0..1.0).contains(&value), name, "0 or more, and below 1", value)?;
        }
        ensure(self.epsilon > 0.0, "epsilon", "a positive number", self.epsilon)?;
        ensure(
            self.momentum == 0.0 || self.rule == Algorithm::Sgd || self.rule.is_rmsprop(),
            "momentum",
            "SGD or RMSprop",
            format_args!("{:?}", self.rule),
        )?;
        ensure(!(self.nesterov && self.rule.is_rmsprop()), "nesterov", "SGD", "RMSprop")?;
        ensure(!self.nesterov || self.momentum > 0.0, "nesterov", "a momentum", "none")
    }

    /// PyTorch's names for what the rule keeps beside a parameter.
    pub fn buffer_names(&self) -> &'static [&'static str] {
        match self.rule {
            Algorithm::Sgd if self.momentum == 0.0 => &[],
            Algorithm::Sgd => &["momentum_buffer"],
            Algorithm::Rmsprop if self.momentum == 0.0 => &["square_avg"],
            Algorithm::Rmsprop => &["square_avg", "momentum_buffer"],
            Algorithm::CenteredRmsprop if self.momentum == 0.0 => &["square_avg", "grad_avg"],
            Algorithm::CenteredRmsprop => &["square_avg", "grad_avg", "momentum_buffer"],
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
        let moves_without_gradient = self.momentum > 0.0 || self.weight_decay > 0.0;
        let skips_absent_rows = matches!(gradient, Gradient::Rows(_))
            && match self.rule {
                Algorithm::Sgd => !moves_without_gradient,
                Algorithm::LazyAdam => true,
                _ => false,
            };
        let (rate, rule) = match self.rule {
            Algorithm::Sgd if self.momentum == 0.0 => (self.rate, Rule::Sgd),
            Algorithm::Sgd => {
                let rule = Momentum { momentum: self.momentum, nesterov: self.nesterov };
                (self.rate, Rule::Momentum(rule))
            }
            Algorithm::Rmsprop | Algorithm::CenteredRmsprop => {
                let Self { beta2: alpha, epsilon, momentum, .. } = *self;
                let is_centred = self.rule == Algorithm::CenteredRmsprop;
                (self.rate, Rule::Rmsprop(Rmsprop { alpha, epsilon, momentum, is_centred }))
            }
            _ => self.adam(step, skips_absent_rows),
        };
        let decay = if self.rule == Algorithm::Adamw { 0.0 } else { self.weight_decay };
        let update = Update { scale, decay, rate, rule, skips_absent_rows };
        // An optimiser whose momentum was set to zero may still hold a velocity.
        let buffers = &mut buffers[..self.buffer_names().len()];
        ops::update(update, param.value_mut(), buffers, gradient)
    }

    /// Adam's rate and rule at a step, with the bias corrections folded in.
    fn adam(&self, step: u64, is_sparse: bool) -> (f32, Rule) {
        let Self { rate, beta1, beta2, epsilon, weight_decay, .. } = *self;
        let correction = |beta: f32| 1.0 - f64::from(beta).powf(step as f64);
        let (first, second) = (correction(beta1), correction(beta2).sqrt());
        // `SparseAdam` leaves epsilon out of the bias correction.
        let epsilon = if is_sparse { epsilon } else { epsilon * second as f32 };
        let shrink = if self.rule == Algorithm::Adamw { 1.0 - rate * weight_decay } else { 1.0 };
        let rule = Rule::Adam(Adam { beta1, beta2, epsilon, shrink });
        ((f64::from(rate) * second / first) as f32, rule)
    }
}
