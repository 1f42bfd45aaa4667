//! Softmax and cross-entropy, fused into one pass over each row of logits.

use std::sync::atomic::{AtomicU32, Ordering};

use super::elementwise::add_scaled;
use super::softmax::{exponentiate, normaliser, rescale};
use super::sums::{dot, sum};
use crate::cpu::memory::MatMut;
use crate::cpu::threads::Threads;
use crate::indices::NO_ROW;
use crate::primitives::Labels;

/// The losses of the tokens from `first`, one for each row of `logits`.
///
/// Given the gradient of every token's loss, the logits are replaced by their own gradients.
/// Otherwise they are left as scratch.
pub fn losses(
    threads: Threads,
    labels: &Labels,
    first: usize,
    logits: MatMut,
    d_losses: Option<&[f32]>,
) -> impl Iterator<Item = f32> + use<> {
    let losses: Vec<_> = (0..logits.rows()).map(|_| AtomicU32::default()).collect();
    threads.for_rows(logits, |row, logits| {
        let token = first + row;
        let loss = row_loss(labels, labels.classes[token], logits, d_losses.map(|d| d[token]));
        losses[row].store(loss.to_bits(), Ordering::Relaxed);
    });
    losses.into_iter().map(|bits| f32::from_bits(bits.into_inner()))
}

fn row_loss(labels: &Labels, class: usize, row: &mut [f32], d_loss: Option<f32>) -> f32 {
    if class == NO_ROW {
        row.fill(0.0);
        return 0.0;
    }
    let Labels { own_fraction, spread_to_each, spread_in_all, .. } = *labels;
    let weights = labels.class_weights.as_deref();
    let on_target = own_fraction * weights.map_or(1.0, |weights| weights[class]);
    let smooths = spread_to_each > 0.0;
    let logit = row[class];
    let spread_logits = match weights {
        _ if !smooths => 0.0,
        Some(weights) => spread_to_each * dot(row, weights),
        None => spread_to_each * sum(row),
    };
    let normaliser = if d_loss.is_some() { exponentiate(row) } else { normaliser(row) };
    if let Some(d) = d_loss {
        let factor = d * (on_target + spread_in_all) / normaliser.sum;
        match weights {
            Some(weights) if smooths => {
                rescale(row, factor, 0.0);
                add_scaled(row, -d * spread_to_each, weights);
            }
            _ => rescale(row, factor, -d * spread_to_each),
        }
        row[class] -= d * on_target;
    }
    let smoothed =
        if smooths { spread_logits + spread_in_all * normaliser.log_probability(0.0) } else { 0.0 };
    -on_target * normaliser.log_probability(logit) - smoothed
}
