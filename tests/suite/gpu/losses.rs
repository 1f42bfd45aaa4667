//! Cross-entropy, alone and fused with the output layer.

use packrnn::{CrossEntropy, Linear, Loss, Rng};

use super::support::*;
use crate::support::*;

fn options(total: Loss, classes: usize, rng: &mut Rng) -> [CrossEntropy; 3] {
    let weights: Vec<_> = (0..classes).map(|_| rng.uniform(0.5, 2.0)).collect();
    let plain = CrossEntropy::new(total);
    [
        plain.clone(),
        plain.clone().label_smoothing(0.2).ignore_index(0),
        plain.label_smoothing(0.1).class_weights(&weights),
    ]
}

#[test]
#[ignore = "needs a GPU"]
fn cross_entropy_with_every_option_fused_or_not() -> Outcome {
    let rng = &mut Rng::new(1);
    for [tokens, classes] in layer_sizes() {
        let (targets, layer) = (ids(tokens, classes, rng), Linear::new(6, classes, rng)?);
        let (logits, hidden) = ([random(&[tokens, classes], rng)], [random(&[tokens, 6], rng)]);
        for total in [Loss::Mean, Loss::PerToken] {
            for (number, options) in options(total, classes, rng).into_iter().enumerate() {
                let what = (tokens, classes, total, number);
                check(what, &logits, |tape, x| {
                    tape.cross_entropy(&x[0], &targets, options.clone())
                })?;
                check_model(("fused", what), &layer, &hidden, |tape, layer, x| {
                    tape.linear_cross_entropy(layer, &x[0], &targets, options.clone())
                })?;
            }
        }
    }
    Ok(())
}

/// A block has 2^26 logits, so only the full sizes reach a second.
#[test]
#[ignore = "needs a GPU"]
fn the_fused_loss_takes_several_blocks() -> Outcome {
    let rng = &mut Rng::new(1);
    let (tokens, classes) = if has_full_sizes() { (1400, 50_000) } else { (300, 50) };
    let (targets, layer) = (ids(tokens, classes, rng), Linear::new(8, classes, rng)?);
    check_model("blocks", &layer, &[random(&[tokens, 8], rng)], |tape, layer, x| {
        tape.linear_cross_entropy(layer, &x[0], &targets, Loss::Sum)
    })
}
