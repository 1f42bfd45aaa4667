//! The examples learn their tasks.

use packrnn::{Cell, Layout, Module, Optimizer, Rng};

use crate::support::*;

#[allow(dead_code)]
#[path = "../../examples/classifier.rs"]
mod classifier;
#[allow(dead_code)]
#[path = "../../examples/encoder_decoder.rs"]
mod encoder_decoder;
#[allow(dead_code)]
#[path = "../../examples/language_model.rs"]
mod language_model;
#[allow(dead_code)]
#[path = "../../examples/tagger.rs"]
mod tagger;

#[test]
fn the_language_model_learns_alike_in_both_layouts() -> Outcome {
    for cell in [Cell::Lstm, Cell::Gru] {
        let loss = language_model::train(cell, Layout::TimeMajor)?;
        assert!(loss < 0.5, "{loss}");
        assert_eq!(language_model::train(cell, Layout::BatchFirst)?, loss);
    }
    Ok(())
}

#[test]
fn the_classifier_follows_pytorch_for_ten_steps() -> Outcome {
    let (case, mut model) =
        (case("models", "classifier"), classifier::Classifier::new(4, &mut Rng::new(1))?);
    model.load_weights(&case.under("before"))?;
    let (mut optimizer, mut rng) = (Optimizer::adam(0.02), Rng::new(3));
    let losses = (0..10)
        .map(|_| model.learn(&mut optimizer, &classifier::batch(8, &mut rng).unwrap()).unwrap());
    assert_close("losses", &list(losses), &get(&case, "losses"));
    assert_weights_within(1e-4, &model.weights(), &case.under("after"));
    Ok(())
}

#[test]
fn the_other_examples_are_over_95_percent_right_on_new_data() -> Outcome {
    let accuracies = [classifier::train()?, tagger::train()?, encoder_decoder::train()?];
    assert!(accuracies.iter().all(|&accuracy| accuracy > 0.95), "{accuracies:?}");
    Ok(())
}
