//! The layer-norm cells as layers. `cpu/recurrence/tests` checks their equations.

use packrnn::models::LanguageModel;
use packrnn::ndarray::Array2;
use packrnn::{Cell, Device, Loss, Module, PackedSequence, Precision, Rng, Rnn, Tape};

use crate::recurrence::{LAYER_NORM_CELLS, random_pack};
use crate::support::*;

#[test]
fn their_gains_start_at_one_and_they_load_by_name() -> Outcome {
    let rnn = Rnn::builder(Cell::LayerNormLstm, 3, 2).forget_bias(1.0).build(&mut Rng::new(1))?;
    let names = [
        "weight_ih",
        "weight_hh",
        "bias_ih",
        "bias_hh",
        "gain_ih",
        "gain_hh",
        "gain_cell",
        "bias_cell",
    ];
    assert!(
        rnn.params().into_iter().map(|(name, _)| name).eq(names.map(|name| format!("{name}_l0")))
    );
    let own = |name: &str| values(&get(&rnn.weights(), name));
    assert_eq!([&own("bias_ih_l0")[2..4], &own("bias_hh_l0")[2..4]], [[1.0; 2], [0.0; 2]]);
    assert_eq!((own("gain_hh_l0"), own("gain_cell_l0")), (vec![1.0; 8], vec![1.0; 2]));

    assert_eq!(Rnn::from_weights(Cell::LayerNormLstm, &rnn.weights())?.weights(), rnn.weights());
    assert_refused(Rnn::from_weights(Cell::Lstm, &rnn.weights()), &["unexpected", "gain_ih_l0"]);
    assert_refused(
        rnn.config().clone().bias(false).build(&mut Rng::new(1)),
        &["bias", "LayerNormLstm"],
    );
    assert_refused(
        rnn.config().clone().proj_size(1).build(&mut Rng::new(1)),
        &["proj_size", "layer norm"],
    );
    Ok(())
}

#[test]
fn they_step_run_as_a_pipeline_and_serve_in_int8() -> Outcome {
    let rng = &mut Rng::new(1);
    for cell in LAYER_NORM_CELLS {
        let (rnn, x) =
            (Rnn::builder(cell, 90, 40).num_layers(2).build(rng)?, random_pack(&[60], 90, rng));
        let whole = on_threads(2, || rnn.forward(&x, None))?;
        let mut state = rnn.zero_state(1)?;
        for row in x.data().view()?.outer_iter() {
            rnn.step(&row.insert_axis(packrnn::ndarray::Axis(0)), &mut state)?;
        }
        assert_eq!(&state, whole.state());

        let start = x.truncate(3)?;
        let int8 = rnn.clone().for_inference(&Device::cpu().with_precision(Precision::Int8)?)?;
        assert_within(
            0.1,
            cell,
            int8.forward(&start, None)?.last(),
            rnn.forward(&start, None)?.last(),
        );
    }
    Ok(())
}

/// A state of zeros has no variance, so a cell that stayed there would magnify the gradient at each step.
#[test]
fn silence_at_the_start_does_not_blow_the_gradient_up() -> Outcome {
    let rng = &mut Rng::new(1);
    let x = Array2::from_shape_fn((45, 4), |(step, _)| if step < 40 { 0.0 } else { rng.normal() });
    for cell in LAYER_NORM_CELLS {
        let (rnn, tape) = (Rnn::builder(cell, 4, 64).build(rng)?, Tape::recording());
        let y = tape.rnn(&rnn, &PackedSequence::from_arrays(&[x.view()])?, None)?;
        let loss = tape.loss(y.last(), Loss::Mean)?;
        let norm = tape.backward(&loss)?.norm()?;
        assert!(norm < 1e3, "{cell:?}: {norm}");
    }
    Ok(())
}

#[test]
fn a_models_range_for_its_first_weights_leaves_the_gains_alone() -> Outcome {
    let (mut config, _) = crate::models::small("zaremba-small");
    (config.cell, config.init_range) = (Cell::LayerNormGru, Some(0.01));
    let model = LanguageModel::new(config, &crate::models::vocabulary(), &mut Rng::new(1))?;
    for (name, weight) in model.weights().iter() {
        let is_right = |&x: &f32| if name.contains("gain") { x == 1.0 } else { x.abs() <= 0.01 };
        assert!(values(weight).iter().all(is_right), "{name}");
    }
    Ok(())
}

#[cfg(feature = "onnx")]
#[test]
fn onnx_refuses_them_by_name() -> Outcome {
    let (folder, rnn) =
        (tempfile::tempdir()?, Rnn::builder(Cell::LayerNormGru, 2, 3).build(&mut Rng::new(1))?);
    assert_refused(packrnn::onnx::write(&rnn, folder.path().join("gru.onnx")), &["LayerNormGru"]);
    Ok(())
}
