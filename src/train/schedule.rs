//! Factors on the learning rate.

use serde::{Deserialize, Serialize};

/// A factor on the rate for each step or epoch, to give to
/// [`Optimizer::set_rate_factor`](super::Optimizer::set_rate_factor). It has no state to save.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    warm_up: usize,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Step { every: usize, factor: f32 },
    Cosine { steps: usize, floor: f32 },
}

impl Schedule {
    /// Always 1.
    pub fn constant() -> Self {
        Self::step(1, 1.0)
    }

    /// Multiplied by `factor` after `every` steps (at least 1), again and again: PyTorch's `StepLR`.
    pub fn step(every: usize, factor: f32) -> Self {
        Self { warm_up: 0, shape: Shape::Step { every: every.max(1), factor } }
    }

    /// Half a cosine from 1 down to `floor` in `steps`, as PyTorch's `CosineAnnealingLR`. Then it stays there.
    pub fn cosine(steps: usize, floor: f32) -> Self {
        Self { warm_up: 0, shape: Shape::Cosine { steps: steps.max(1), floor } }
    }

    /// Starts this schedule only after `steps` that rise in a straight line from `1 / (steps + 1)`.
    #[must_use]
    pub fn warm_up(self, steps: usize) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The factor for a step, counted from 0.
    pub fn factor(&self, step: usize) -> f32 {
        match (step.checked_sub(self.warm_up), self.shape) {
            (None, _) => (step as f32 + 1.0) / (self.warm_up as f32 + 1.0),
            (Some(step), Shape::Step { every, factor }) => factor.powf((step / every) as f32),
            (Some(step), Shape::Cosine { steps, floor }) => {
                let angle = std::f64::consts::PI * step.min(steps) as f64 / steps as f64;
                floor + (1.0 - floor) * (0.5 + 0.5 * angle.cos()) as f32
            }
        }
    }
}

/// A factor on the rate that falls when a loss stops falling: PyTorch's `ReduceLROnPlateau`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plateau {
    cut: f32,
    patience: usize,
    threshold: f32,
    best: Option<f32>,
    waited: usize,
    factor: f32,
}

impl Plateau {
    /// Multiplies the rate by `cut` after more than `patience` reports in a row without improvement.
    pub fn new(cut: f32, patience: usize) -> Self {
        Self { cut, patience, threshold: 1e-4, best: None, waited: 0, factor: 1.0 }
    }

    /// The fraction by which a loss must beat the best one to count as better: 1e-4 unless set.
    #[must_use]
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold, ..self }
    }

    /// Takes in a loss, and returns the new [factor](Self::factor).
    pub fn report(&mut self, loss: f32) -> f32 {
        if loss < self.best.map_or(f32::INFINITY, |best| best - best.abs() * self.threshold) {
            (self.best, self.waited) = (Some(loss), 0);
        } else if self.waited >= self.patience {
            (self.factor, self.waited) = (self.factor * self.cut, 0);
        } else {
            self.waited += 1;
        }
        self.factor
    }

    /// The factor for now.
    pub fn factor(&self) -> f32 {
        self.factor
    }
}
