//! Optimiser updates, each one pass over memory on the calling thread.

use fearless_simd::prelude::*;

use super::math::flush;

/// How the stored gradient `g` of a weight `w` becomes the one that is followed: `scale * g + decay * w`.
#[derive(Clone, Copy)]
pub struct Slope {
    pub scale: f32,
    pub decay: f32,
}

pub fn descend(slope: Slope, rate: f32, weights: &mut [f32], grad: &[f32]) {
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(grad).mul_add(slope.scale, w * slope.decay);
        span.store(weights, g.mul_add(-rate, w))
    }));
}

#[derive(Clone, Copy)]
pub struct Momentum {
    pub rate: f32,
    pub momentum: f32,
    pub nesterov: bool,
}

pub fn descend_with_momentum(
    slope: Slope,
    rule: Momentum,
    [weights, velocity]: [&mut [f32]; 2],
    grad: &[f32],
) {
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(grad).mul_add(slope.scale, w * slope.decay);
        let v = flush(simd, span.load(velocity).mul_add(rule.momentum, g));
        let direction = if rule.nesterov { v.mul_add(rule.momentum, g) } else { v };
        span.store(velocity, v);
        span.store(weights, direction.mul_add(-rule.rate, w))
    }));
}

/// One step of Adam, with the bias corrections folded into `rate` and `epsilon`.
#[derive(Clone, Copy)]
pub struct Adam {
    pub rate: f32,
    pub betas: [f32; 2],
    pub epsilon: f32,
    /// AdamW's factor on the weights.
    pub shrink: f32,
}

pub fn adam(slope: Slope, rule: Adam, [weights, mean, square]: [&mut [f32]; 3], grad: &[f32]) {
    let [beta1, beta2] = rule.betas;
    vectorized!(|simd| for_spans!(simd, weights.len(), |span| {
        let w = span.load(weights);
        let g = span.load(grad).mul_add(slope.scale, w * slope.decay);
        let m = flush(simd, span.load(mean).mul_add(beta1, g * (1.0 - beta1)));
        let v = flush(simd, span.load(square).mul_add(beta2, g * g * (1.0 - beta2)));
        span.store(mean, m);
        span.store(square, v);
        span.store(weights, (m / (v.sqrt() + rule.epsilon)).mul_add(-rule.rate, w * rule.shrink))
    }));
}
