//! Other people's weights.

use packrnn::{Cell, Module, Rng, Rnn, Tensor, Weights};

use crate::support::*;

fn lstm_weights() -> Weights {
    Weights::read(fixture_path("lstm-float32.safetensors")).unwrap().under("encoder")
}

#[test]
fn a_layer_loads_from_every_kind_of_state_dict() -> Outcome {
    let mut files = ["float64", "float16", "bfloat16"]
        .map(|kind| (format!("lstm-{kind}.safetensors"), "encoder"))
        .to_vec();
    files.extend(
        ["zip", "legacy"]
            .map(|kind| (format!("lstm-{kind}.pt"), "model.encoder."))
            .into_iter()
            .filter(|_| cfg!(feature = "pytorch")),
    );
    for (file, prefix) in files {
        assert_eq!(
            Rnn::from_weights(Cell::Lstm, &Weights::read(fixture_path(&file))?.under(prefix))?
                .weights(),
            lstm_weights(),
            "{file}"
        );
    }
    let cell: Weights =
        lstm_weights().into_iter().map(|(name, value)| (name.replace("_l0", ""), value)).collect();
    assert_eq!(Rnn::from_weights(Cell::Lstm, &cell)?.weights(), lstm_weights());
    Ok(())
}

#[test]
fn misfits_are_listed_by_name_and_change_nothing() -> Outcome {
    let mut rnn = Rnn::builder(Cell::Lstm, 2, 3).build(&mut Rng::new(1))?;
    let mut weights = lstm_weights();
    let before = rnn.weights();
    weights.remove("bias_hh_l0");
    weights.extend(named([("extra", 1.0.into()), ("bias_ih_l0", Tensor::zeros(&[5])?)]));
    assert_refused(
        rnn.load_weights(&weights),
        &["missing: bias_hh_l0", "unexpected: extra", "bias_ih_l0 is [5], not [12]"],
    );
    assert_eq!(rnn.weights(), before);
    Ok(())
}

#[test]
fn a_layer_that_cannot_infer_its_sizes_lists_only_the_wrong_names() {
    let message =
        |weights: &Weights| Rnn::from_weights(Cell::Lstm, weights).unwrap_err().to_string();
    let dropped = lstm_weights().renamed(|name| name.replace("weight_hh_l0", "weight_hh_l0_raw"));
    let listed = "; missing: weight_hh_l0; unexpected: weight_hh_l0_raw";
    assert!(message(&dropped.unwrap()).ends_with(listed));
    assert!(message(&lstm_weights().under("rnn")).contains("a prefix matches no name"));
}

#[test]
fn renaming_keeps_every_tensor_or_is_refused() -> Outcome {
    let weights = named([("mlp.0.bias", list([1.0])), ("mlp.2.bias", list([2.0]))]);
    let renamed = weights.renamed(|name| name.replace("mlp.2", "mlp.1"))?;
    assert_eq!(renamed, named([("mlp.0.bias", list([1.0])), ("mlp.1.bias", list([2.0]))]));
    assert_refused(weights.renamed(|name| name.replace('2', "0")), &["mlp.0.bias twice"]);
    Ok(())
}
