//! The recurrent regularisers against a plain PyTorch loop with the same masks, and the masks themselves.

use packrnn::ndarray::{Array2, Array3, Ix2, Ix3, s};
use packrnn::rnn::RnnConfig;
use packrnn::{
    Cell, Device, Dropout, Gradients, Layout, Loss, Module, Rng, Rnn, Tape, Tensor, Var,
    pack_padded, pad_packed,
};

use crate::recurrence::random_pack;
use crate::support::*;

pub fn check_fixtures(device: &Device, wanted: impl Fn(&str) -> bool) -> Outcome {
    for (name, case) in cases("regularised").into_iter().filter(|(name, _)| wanted(name)) {
        let cell = parse(name.split('-').next().unwrap());
        let option = name.split('-').nth(1).unwrap();
        let on = |own: &str, p: f32| {
            if [own, "all"].contains(&option.replace("evaluation", "zoneout").as_str()) {
                p
            } else {
                0.0
            }
        };
        let lstm = cell == Cell::Lstm;
        let config = RnnConfig::infer(cell, &case.under("weights"))?
            .dropout(on("between", 0.2))
            .locked_input_dropout(on("locked", 0.2))
            .locked_hidden_dropout(on("locked", 0.3))
            .locked_output_dropout(on("locked", 0.4))
            .weight_dropout(on("weight", 0.4))
            .state_dropout(on("state", 0.3))
            .zoneout(on("zoneout", 0.3))
            .cell_zoneout(if lstm { on("zoneout", 0.2) } else { 0.0 })
            .keep_cells(lstm);
        let mut rnn = config.build_from(&case.under("weights"))?;
        rnn.set_device(device)?;
        let tape = if option == "evaluation" {
            Tape::recording()
        } else {
            Tape::training(&mut Rng::new(7))
        };
        let x = tape.input(&get(&case, "x"));
        let y = tape.rnn_padded(&rnn, &x, &[3, 5, 1, 4], Layout::TimeMajor, None)?;
        let mut loss = Var::from(Tensor::from(0.0));
        for (key, found) in [("y", y.output()), ("last", y.last())]
            .into_iter()
            .chain(y.cells().map(|cells| ("cells", cells)))
        {
            assert_close((&name, key), found.value(), &get(&case, key));
            let weighted = tape.mul(found, &get(&case, &format!("d_{key}")))?;
            loss = tape.loss(&weighted, Loss::Sum).and_then(|sum| tape.add(&loss, &sum))?;
        }
        let gradients = tape.backward(&loss)?;
        assert_close(&name, gradients.input(&x)?, &get(&case, "d_x"));
        for (key, param) in rnn.params() {
            assert_close(
                (&name, &key),
                &gradients.get(param)?.unwrap(),
                &get(&case, &format!("d_weights.{key}")),
            );
        }
    }
    Ok(())
}

#[test]
fn every_option_matches_a_pytorch_loop() -> Outcome {
    check_fixtures(&Device::default(), |_| true)
}

#[track_caller]
fn assert_rate(events: impl IntoIterator<Item = bool>, p: f32) {
    let events: Vec<_> = events.into_iter().collect();
    let rate = events.iter().filter(|&&event| event).count() as f32 / events.len() as f32;
    let count = events.len() as f32;
    assert!((rate - p).abs() < 4.0 * (p * (1.0 - p) / count).sqrt(), "{rate} of {count}");
}

#[test]
fn plain_dropout_has_its_rate_and_independent_neighbours() -> Outcome {
    let y = values(&Dropout::new(0.2, &mut Rng::new(1))?.apply(&list(vec![1.0; 100_000]))?);
    assert!(y.iter().all(|&y| y == 0.0 || y == 1.25));
    assert_rate(y.iter().map(|&y| y == 0.0), 0.2);
    assert_rate(y.chunks(2).map(|pair| pair == [0.0; 2]), 0.04);
    Ok(())
}

#[test]
fn a_locked_mask_follows_its_sequence_as_the_batch_shrinks() -> Outcome {
    let lengths = [2, 5, 1, 4];
    let x = pack_padded(&Array3::<f32>::ones((4, 5, 500)), &lengths, Layout::BatchFirst)?;
    let y = Tape::training(&mut Rng::new(1)).locked_dropout(&x, 0.3)?;
    let y = pad_packed(&y.value(), Layout::BatchFirst, 0.0)?.to_array::<Ix3>()?;
    for (sequence, &length) in lengths.iter().enumerate() {
        assert!(
            (1..length).all(|step| y.slice(s![sequence, step, ..]) == y.slice(s![sequence, 0, ..]))
        );
    }
    assert_ne!(y.slice(s![0, 0, ..]), y.slice(s![1, 0, ..]));
    assert_rate(y.slice(s![.., 0, ..]).iter().map(|&y| y == 0.0), 0.3);
    Ok(())
}

/// The gradient of `weight_hh` after a training pass.
fn recurrent_gradient(
    rnn: &Rnn,
    lengths: &[usize],
    dropout: Option<&mut Rng>,
) -> Outcome<Array2<f32>> {
    let pass = rnn.forward_train(&random_pack(lengths, 3, &mut Rng::new(2)), None, dropout)?;
    let mut gradients = Gradients::new();
    pass.record.backward(Some(pass.output.output().data()), None, &mut gradients)?;
    Ok(gradients.get(rnn.params()[1].1)?.unwrap().to_array()?)
}

#[test]
fn weight_drop_has_one_mask_a_pass_and_none_in_evaluation() -> Outcome {
    let rng = &mut Rng::new(1);
    let rnn = Rnn::builder(Cell::Lstm, 3, 30).weight_dropout(0.4).build(rng)?;
    let [first, second] = [(); 2].map(|()| recurrent_gradient(&rnn, &[6, 4], Some(rng)).unwrap());
    assert_rate(first.iter().map(|&d| d == 0.0), 0.4);
    assert_rate(first.iter().zip(&second).map(|(&a, &b)| a == 0.0 && b == 0.0), 0.16);
    assert_eq!(
        recurrent_gradient(&rnn, &[6, 4], None)?,
        recurrent_gradient(&Rnn::from_weights(Cell::Lstm, &rnn.weights())?, &[6, 4], None)?
    );
    Ok(())
}

#[test]
fn state_dropout_hides_the_same_units_for_a_whole_sequence() -> Outcome {
    let rng = &mut Rng::new(1);
    let rnn = Rnn::builder(Cell::Gru, 3, 400).state_dropout(0.3).build(rng)?;
    for (lengths, p) in [(&[7][..], 0.3), (&[7, 7], 0.09)] {
        assert_rate(
            recurrent_gradient(&rnn, lengths, Some(rng))?
                .columns()
                .into_iter()
                .map(|column| column.iter().all(|&d| d == 0.0)),
            p,
        );
    }
    Ok(())
}

#[test]
fn zoneout_keeps_units_at_its_rates() -> Outcome {
    let rng = &mut Rng::new(1);
    let rnn = Rnn::builder(Cell::Lstm, 3, 50)
        .zoneout(0.2)
        .cell_zoneout(0.6)
        .keep_cells(true)
        .build(rng)?;
    let pass = rnn.forward_train(&random_pack(&[100], 3, rng), None, Some(rng))?.output;
    for (steps, p) in [(pass.output(), 0.2), (pass.cells().unwrap(), 0.6)] {
        let steps = values(steps.data());
        assert_rate(
            steps.iter().zip(&steps[50..]).skip(500).map(|(before, after)| before == after),
            p,
        );
    }
    Ok(())
}

#[test]
fn initialisation_sets_the_forget_bias_and_orthogonal_gates() -> Outcome {
    let weights = Rnn::builder(Cell::Lstm, 3, 20)
        .forget_bias(1.5)
        .orthogonal(true)
        .build(&mut Rng::new(1))?
        .weights();
    let bias = &get(&weights, "bias_ih_l0").view()? + &get(&weights, "bias_hh_l0").view()?;
    assert!(bias.iter().enumerate().all(|(unit, &bias)| (bias == 1.5) == (unit / 20 == 1)));
    for gate in get(&weights, "weight_hh_l0").to_array::<Ix2>()?.exact_chunks((20, 20)) {
        assert_close("gate", &gate.t().dot(&gate).into(), &Array2::eye(20).into());
    }
    Ok(())
}
