//! The layer-norm cells as layers. `cpu/recurrence/tests` checks their equations.

use packrnn::{Cell, Device, Module, Precision, Rng, Rnn};

use crate::recurrence::{LAYER_NORM_CELLS, random_pack};
use crate::support::*;

#[test]
fn they_start_as_hastes_do_and_load_by_name() -> Outcome {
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
    assert_eq!(own("bias_ih_l0"), [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!((own("gain_hh_l0"), own("bias_cell_l0")), (vec![1.0; 8], vec![0.0; 2]));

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
