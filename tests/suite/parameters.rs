//! First values, partial loads, and the kinds of module.

use packrnn::ndarray::{Array2, Ix2};
use packrnn::{Cell, Linear, Module, Param, Rng, Rnn, Tensor};

use crate::support::*;

#[test]
fn initialisers_have_the_variances_of_pytorch() -> Outcome {
    let (rng, shape) = (&mut Rng::new(1), [40, 100, 5]);
    for (param, variance) in [
        (Param::normal(&shape, 0.5, rng)?, 0.25),
        (Param::xavier_uniform(&shape, 2.0, rng)?, 4.0 * 2.0 / (500.0 + 200.0)),
        (Param::kaiming_uniform(&shape, 2.0, rng)?, 4.0 / 500.0),
    ] {
        let found = param.value().view()?.pow2().mean().unwrap();
        assert!((found / variance - 1.0).abs() < 0.03, "{found}, not {variance}");
    }
    for shape in [[3, 7], [7, 3]] {
        let matrix = Param::orthogonal(&shape, 2.0, rng)?.value().to_array::<Ix2>()?;
        let square =
            if shape[0] < shape[1] { matrix.dot(&matrix.t()) } else { matrix.t().dot(&matrix) };
        assert_close(shape, &square.into(), &(Array2::eye(3) * 4.0).into());
    }
    assert_refused(Param::xavier_uniform(&[5], 1.0, rng), &["xavier_uniform", "[5]"]);
    assert_refused(Param::orthogonal(&[5, 0], 1.0, rng), &["orthogonal", "[5, 0]"]);
    assert_refused(Param::normal(&[5], f32::NAN, rng), &["deviation"]);
    assert_refused(Param::normal(&[5], f32::MAX, rng), &["deviation", "at most"]);
    let widest = Param::uniform(&[100], f32::MAX, rng)?;
    assert!(widest.value().values()?.iter().all(|value| value.is_finite()));
    Ok(())
}

struct Pair<M, const N: usize> {
    both: (M, Param),
}
packrnn::impl_module!(impl [M: Module, const N: usize] Pair<M, N> { both });

#[test]
fn a_partial_load_names_what_it_left_out_and_changes_nothing_if_it_fails() -> Outcome {
    let mut model: Pair<_, 1> =
        Pair { both: (Linear::new(1, 1, &mut Rng::new(1))?, Param::filled(&[1], 7.0)?) };
    let before = model.weights();
    let misshapen = named([("both.1", list([3.0])), ("both.0.bias", list([1.0, 2.0]))]);
    assert_refused(model.load_matching_weights(&misshapen), &["both.0.bias is [2], not [1]"]);
    assert_refused(
        model.load_matching_weights(&before.prefixed("module")),
        &["unexpected: module.both"],
    );
    assert_eq!(model.weights(), before);

    let left = model
        .load_matching_weights(&named([("both.1", list([3.0])), ("head", Tensor::from(0.0))]))?;
    assert_eq!(left.missing, ["both.0.weight", "both.0.bias"]);
    assert_eq!(left.unexpected, ["head"]);
    assert_eq!(model.both.1.value().item()?, 3.0);
    assert_eq!(model.both.0.weights(), before.under("both.0"));
    Ok(())
}

#[test]
fn a_configuration_says_what_its_weights_had() -> Outcome {
    let built = Rnn::builder(Cell::Lstm, 3, 0)
        .hidden_sizes(&[6, 5])
        .proj_size(2)
        .bidirectional(true)
        .bias(false);
    let rnn = Rnn::from_weights(Cell::Lstm, &built.build(&mut Rng::new(1))?.weights())?;
    let config = rnn.config().clone().dropout(0.25);
    assert_eq!((config.cell(), config.input_size(), config.layers()), (Cell::Lstm, 3, 2));
    assert_eq!([0, 1, 2].map(|layer| config.hidden_size(layer)), [Some(6), Some(5), None]);
    assert_eq!((config.projection_size(), config.dropout_probability()), (Some(2), 0.25));
    assert!(config.is_bidirectional() && !config.is_reverse() && !config.has_bias());
    Ok(())
}
