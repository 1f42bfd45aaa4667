//! The recurrent layers against PyTorch, and at their edges.

use packrnn::ndarray::{Array2, Array3, Axis, Ix2, Ix3, s};
use packrnn::packed::{Arrangement, Packing};
use packrnn::rnn::RnnConfig;
use packrnn::{
    Cell, Device, Gradients, Layout, Module, PackedSequence, Padding, Rng, Rnn, State, Tensor,
    pack_padded, pad_packed,
};

use crate::support::*;

pub const CELLS: [Cell; 5] =
    [Cell::Lstm, Cell::Gru, Cell::GruResetFirst, Cell::RnnTanh, Cell::RnnRelu];
pub const LAYER_NORM_CELLS: [Cell; 2] = [Cell::LayerNormLstm, Cell::LayerNormGru];
const TIME_MAJOR: Layout = Layout::TimeMajor;

pub fn check_fixtures(device: &Device, tolerance: f32) -> Outcome {
    let (lengths, padding) = ([3, 5, 1, 4], Padding::right(TIME_MAJOR).total_length(6));
    for (name, case) in cases("plain") {
        let mut rnn =
            Rnn::from_weights(parse(name.split('-').next().unwrap()), &case.under("weights"))?;
        rnn.set_device(device)?;
        let state = |h: &str, c: &str| rnn.state_from_stacked(&get(&case, h), case.get(c));
        let check = |key: &str, found: &Tensor| {
            assert_within(tolerance, (&name, key), found, &get(&case, key))
        };
        let check_state = |h: &str, c: &str, state: &State| {
            check(h, &rnn.stacked_hidden(state).unwrap());
            if case.get(c).is_some() {
                check(c, &rnn.stacked_cell(state).unwrap());
            }
        };
        let inferred =
            rnn.forward_padded(&get(&case, "x"), &lengths, TIME_MAJOR, Some(&state("h0", "c0")?))?;
        check("y", inferred.output());
        check_state("h", "c", inferred.state());

        let x = pack_padded(&get(&case, "x"), &lengths, padding)?;
        let d_y = pack_padded(&get(&case, "d_y"), &lengths, padding)?;
        let pass = rnn.forward_train(&x, Some(&state("h0", "c0")?), None)?;
        let mut gradients = Gradients::new();
        check("y", &pad_packed(pass.output.output(), padding, 0.0)?);
        let inputs =
            pass.record.backward(Some(d_y.data()), Some(&state("d_h", "d_c")?), &mut gradients)?;
        check("d_x", &pad_packed(&x.map(|_| inputs.input)?, padding, 0.0)?);
        check_state("d_h0", "d_c0", &inputs.initial_state);
        for (key, param) in rnn.params() {
            check(&format!("d_weights.{key}"), &gradients.get(param)?.unwrap());
        }
    }
    Ok(())
}

#[test]
fn layers_match_pytorch() -> Outcome {
    check_fixtures(&Device::default(), 1e-5)
}

pub fn random_pack(lengths: &[usize], width: usize, rng: &mut Rng) -> PackedSequence<Tensor> {
    PackedSequence::new(
        random(&[lengths.iter().sum(), width], rng),
        Packing::from_lengths(lengths).unwrap(),
    )
    .unwrap()
}

/// The output, the final state, and every gradient of a training pass from a random state.
pub fn everything(rnn: &Rnn, x: &PackedSequence<Tensor>, dropout: bool) -> Outcome<Vec<Tensor>> {
    let (rng, mut gradients) = (&mut Rng::new(5), Gradients::new());
    let initial =
        rnn.zero_state(x.lengths().len())?.try_map(|part| anyhow::Ok(random(part.shape(), rng)))?;
    let pass = rnn.forward_train(x, Some(&initial), dropout.then_some(&mut Rng::new(6)))?;
    let (y, state) = (pass.output.output().data(), pass.output.state());
    let inputs =
        pass.record.backward(Some(&random(y.shape(), rng)), Some(&initial), &mut gradients)?;
    let mut all = vec![y.clone(), inputs.input];
    all.extend(
        [state, &inputs.initial_state]
            .into_iter()
            .flat_map(|state| state.hidden().iter().chain(state.cell()))
            .cloned(),
    );
    all.extend(rnn.params().into_iter().map(|(_, param)| gradients.get(param).unwrap().unwrap()));
    Ok(all)
}

#[test]
fn results_are_the_same_bits_on_any_count_of_threads() -> Outcome {
    let regularised =
        |config: RnnConfig| config.dropout(0.2).weight_dropout(0.2).state_dropout(0.2).zoneout(0.2);
    let configs = [
        Rnn::builder(Cell::Lstm, 33, 150).proj_size(70),
        Rnn::builder(Cell::Gru, 33, 270).bidirectional(true),
        regularised(Rnn::builder(Cell::GruResetFirst, 33, 140).num_layers(2)),
    ];
    let rng = &mut Rng::new(1);
    for (config, batch) in
        configs.iter().flat_map(|config| [(config, 1), (config, 5), (config, 90)])
    {
        let lengths: Vec<_> = (0..batch).map(|_| 3 + 20 / batch + rng.below(9)).collect();
        let (rnn, x) = (config.clone().build(rng)?, random_pack(&lengths, 33, rng));
        let expected = on_threads(1, || everything(&rnn, &x, true))?;
        for threads in [2, 3, 8] {
            assert!(
                on_threads(threads, || everything(&rnn, &x, true))? == expected,
                "{config:?}, {batch}, {threads}"
            );
        }
    }
    Ok(())
}

/// On several threads such a stack runs as a pipeline, and on one it runs layer by layer.
#[test]
fn a_few_streams_through_small_layers_are_the_same_bits_on_any_count_of_threads() -> Outcome {
    let rng = &mut Rng::new(1);
    let configs = CELLS.map(|cell| Rnn::builder(cell, 9, 61));
    for config in configs.into_iter().chain([Rnn::builder(Cell::Lstm, 9, 61).proj_size(27)]) {
        for (layers, lengths) in [(2, &[601][..]), (3, &[5, 97, 0, 96, 40, 40])] {
            let rnn = config.clone().num_layers(layers).build(rng)?;
            let (x, zeros) = (random_pack(lengths, 9, rng), rnn.zero_state(lengths.len())?);
            let given = zeros.try_map(|part| anyhow::Ok(random(part.shape(), rng)))?;
            for initial in [None, Some(&given)] {
                let expected = on_threads(1, || rnn.forward(&x, initial))?;
                for threads in [2, 3, 8] {
                    let found = on_threads(threads, || rnn.forward(&x, initial))?;
                    assert!(found.output() == expected.output(), "{config:?}, {threads}");
                    assert!(found.state() == expected.state(), "{config:?}, {threads}");
                }
            }
        }
    }
    Ok(())
}

/// A small layer's gradients are summed in parts, and its input is projected within each step.
#[test]
fn many_sequences_in_a_small_layer_are_the_same_bits_on_any_count_of_threads() -> Outcome {
    let rng = &mut Rng::new(1);
    let lengths: Vec<_> = (0..200).map(|_| rng.below(12) + rng.below(3)).collect();
    for cell in CELLS {
        let rnn = Rnn::builder(cell, 5, 19).bidirectional(true).build(rng)?;
        let x = random_pack(&lengths, 5, rng);
        let run = || anyhow::Ok((everything(&rnn, &x, false)?, rnn.forward(&x, None)?));
        let (trained, inferred) = on_threads(1, run)?;
        for threads in [3, 4, 8] {
            let found = on_threads(threads, run)?;
            assert!(found.0 == trained && found.1.output() == inferred.output(), "{cell:?}");
        }
    }
    Ok(())
}

/// Their product is computed once. The last has the first's state, except for one unit.
#[test]
fn sequences_that_share_a_state_step_as_each_does_alone() -> Outcome {
    let (rng, parents) = (&mut Rng::new(1), [0, 1, 0, 0, 2, 1, 3]);
    for cell in CELLS {
        let rnn = Rnn::builder(cell, 4, 131).build(rng)?;
        let mut hidden = random(&[4, 131], rng).to_array::<Ix2>()?;
        let first = hidden.row(0).to_owned();
        hidden.slice_mut(s![3, ..130]).assign(&first.slice(s![..130]));
        let x = random(&[1, parents.len(), 4], rng).to_array::<Ix3>()?;
        let step = |own: std::ops::Range<usize>| {
            let rows = Tensor::from(hidden.select(Axis(0), &parents[own.clone()]));
            let state = rnn.zero_state(own.len())?.try_map(|_| anyhow::Ok(rows.clone()))?;
            let lengths = vec![1; own.len()];
            let x = pack_padded(&x.slice(s![.., own, ..]), &lengths, TIME_MAJOR)?;
            anyhow::Ok(values(rnn.forward(&x, Some(&state))?.last()))
        };
        let alone =
            (0..parents.len()).map(|row| step(row..row + 1)).collect::<Outcome<Vec<_>>>()?;
        assert_eq!(step(0..parents.len())?, alone.concat(), "{cell:?}");
    }
    Ok(())
}

#[test]
fn no_initial_state_is_the_same_bits_as_zeros() -> Outcome {
    let rng = &mut Rng::new(1);
    let configs = CELLS.map(|cell| Rnn::builder(cell, 9, 140));
    for config in configs.into_iter().chain([Rnn::builder(Cell::Lstm, 9, 140).proj_size(70)]) {
        let lengths: Vec<_> = (0..40).map(|_| rng.below(12)).collect();
        let (rnn, x) = (config.bidirectional(true).build(rng)?, random_pack(&lengths, 9, rng));
        let expected = rnn.forward(&x, Some(&rnn.zero_state(lengths.len())?))?;
        for threads in [1, 4, 16] {
            let found = on_threads(threads, || rnn.forward(&x, None))?;
            assert!(found.output() == expected.output() && found.state() == expected.state());
        }
    }
    Ok(())
}

#[test]
fn a_large_batch_has_the_summed_gradients_of_its_sequences() -> Outcome {
    let (rng, lengths) = (&mut Rng::new(1), [400, 150, 333, 290]);
    let configs = CELLS.map(|cell| Rnn::builder(cell, 3, 10));
    for config in configs.into_iter().chain([Rnn::builder(Cell::Lstm, 3, 10).proj_size(7)]) {
        let rnn = config.bidirectional(true).build(rng)?;
        let x = random(&[400, 4, 3], rng).to_array::<Ix3>()?;
        let add = |own: std::ops::Range<usize>, gradients: &mut Gradients| {
            let x = pack_padded(&x.slice(s![.., own.clone(), ..]), &lengths[own], TIME_MAJOR)?;
            let pass = rnn.forward_train(&x, None, None)?;
            pass.record.backward(Some(pass.output.output().data()), None, gradients).map(drop)
        };
        let (mut whole, mut summed) = (Gradients::new(), Gradients::new());
        add(0..4, &mut whole)?;
        (0..4).try_for_each(|index| add(index..index + 1, &mut summed))?;
        for (name, param) in rnn.params() {
            assert_close(name, &whole.get(param)?.unwrap(), &summed.get(param)?.unwrap());
        }
    }
    Ok(())
}

/// The two GRUs have weights of the same shapes, and lay them out differently.
#[test]
fn a_parameter_can_serve_two_kinds_of_cell() -> Outcome {
    let rng = &mut Rng::new(1);
    let x = random_pack(&[4, 2], 3, rng);
    for [first, second] in [[Cell::Gru, Cell::GruResetFirst], [Cell::GruResetFirst, Cell::Gru]] {
        let used = Rnn::builder(first, 3, 70).build(rng)?;
        everything(&used, &x, false)?;
        let mut borrower = Rnn::builder(second, 3, 70).build(rng)?;
        for ((_, own), (_, other)) in borrower.params_mut().into_iter().zip(used.params()) {
            *own = other.clone();
        }
        let fresh = Rnn::from_weights(second, &used.weights())?;
        assert!(everything(&borrower, &x, false)? == everything(&fresh, &x, false)?);
    }
    Ok(())
}

pub fn check_empty_sequences(device: &Device) -> Outcome {
    let rng = &mut Rng::new(1);
    let mut rnn = Rnn::builder(Cell::Lstm, 2, 3).num_layers(2).bidirectional(true).build(rng)?;
    rnn.set_device(device)?;
    for lengths in [&[0, 2, 0][..], &[0], &[]] {
        let mut draw =
            || rnn.zero_state(lengths.len())?.try_map(|part| anyhow::Ok(random(part.shape(), rng)));
        let initial = draw()?;
        let d_final = draw()?;
        let mut gradients = Gradients::new();
        let pass = rnn.forward_train(&random_pack(lengths, 2, rng), Some(&initial), None)?;
        let d_initial = pass.record.backward(None, Some(&d_final), &mut gradients)?.initial_state;
        let empty: Vec<_> = (0..lengths.len()).filter(|&index| lengths[index] == 0).collect();
        let rows = |state: &State| {
            state.try_map(|part| part.view().map(|part| part.select(Axis(0), &empty)))
        };
        assert_eq!(
            (rows(pass.output.state())?, rows(&d_initial)?),
            (rows(&initial)?, rows(&d_final)?)
        );
        assert!(
            gradients.missing(&rnn).is_empty() && (gradients.norm()? > 0.0) == (lengths.len() == 3)
        );
    }
    Ok(())
}

#[test]
fn an_empty_sequence_keeps_its_state_and_passes_its_gradient_through() -> Outcome {
    check_empty_sequences(&Device::default())
}

#[test]
fn last_is_forward_at_the_last_token_beside_reverse_at_the_first() -> Outcome {
    let rng = &mut Rng::new(1);
    let encoded = Rnn::builder(Cell::Gru, 2, 3)
        .bidirectional(true)
        .build(rng)?
        .forward(&random_pack(&[2, 5, 1], 2, rng), None)?;
    let (first, last) = (encoded.output().first()?, encoded.output().last()?);
    assert_eq!(encoded.last().view()?.slice(s![.., ..3]), last.view()?.slice(s![.., ..3]));
    assert_eq!(encoded.last().view()?.slice(s![.., 3..]), first.view()?.slice(s![.., 3..]));
    Ok(())
}

#[test]
fn chunks_and_single_steps_equal_the_whole() -> Outcome {
    let rng = &mut Rng::new(1);
    let configs = CELLS.map(|cell| Rnn::builder(cell, 3, 20).zoneout(0.1));
    for config in configs
        .into_iter()
        .chain([Rnn::builder(Cell::Lstm, 3, 20).proj_size(7).zoneout(0.1).cell_zoneout(0.2)])
    {
        let rnn = config.num_layers(2).build(rng)?;
        let x = random(&[2500, 2, 3], rng).to_array::<Ix3>()?;
        let whole = rnn.forward_padded(&x, &[2500; 2], TIME_MAJOR, None)?;
        let mut state = rnn
            .forward_padded(&x.slice(s![..2495, .., ..]), &[2495; 2], TIME_MAJOR, None)?
            .state()
            .clone();
        state = rnn
            .forward_padded(&x.slice(s![2495..2497, .., ..]), &[2; 2], TIME_MAJOR, Some(&state))?
            .state()
            .clone();
        for step in 2497..2500 {
            let output = rnn.step(&x.index_axis(Axis(0), step), &mut state)?;
            assert_close(
                "step",
                output,
                &whole.output().view()?.index_axis(Axis(0), step).to_owned().into(),
            );
        }
    }
    Ok(())
}

#[test]
fn vanishing_gradients_and_saturated_gates_leave_no_subnormal_numbers() -> Outcome {
    for (cell, scale) in CELLS.into_iter().flat_map(|cell| [(cell, 1.0), (cell, 300.0)]) {
        let rng = &mut Rng::new(1);
        let (rnn, x) = (Rnn::builder(cell, 4, 8).build(rng)?, random_pack(&[600], 4, rng));
        let pass =
            rnn.forward_train(&x.map(|x| x.view().unwrap().mapv(|x| x * scale))?, None, None)?;
        let d_final = pass.output.state().try_map(|part| anyhow::Ok(random(part.shape(), rng)))?;
        let d_x = pass.record.backward(None, Some(&d_final), &mut Gradients::new())?.input;
        assert!(
            values(&d_x)
                .iter()
                .chain(&values(pass.output.output().data()))
                .all(|x| x.is_normal() || *x == 0.0),
            "{cell:?}"
        );
    }
    assert!((std::hint::black_box(f32::MIN_POSITIVE) / 2.0).is_subnormal());
    Ok(())
}

#[test]
fn nan_stays_in_its_own_sequence() -> Outcome {
    for cell in CELLS {
        let mut x = Array3::<f32>::ones((3, 2, 2));
        x[[1, 0, 0]] = f32::NAN;
        let y = Rnn::builder(cell, 2, 5).build(&mut Rng::new(1))?.forward_padded(
            &x,
            &[3, 3],
            TIME_MAJOR,
            None,
        )?;
        assert!(
            y.output()
                .to_array::<Ix3>()?
                .indexed_iter()
                .all(|((step, sequence, _), y)| y.is_nan() == (sequence == 0 && step > 0)),
            "{cell:?}"
        );
    }
    Ok(())
}

#[test]
fn bad_sizes_and_shapes_are_refused() -> Outcome {
    let (rng, lstm) = (&mut Rng::new(1), || Rnn::builder(Cell::Lstm, 2, 3));
    assert_refused(Rnn::builder(Cell::Gru, 2, 0).build(rng), &["hidden_size", "0"]);
    assert_refused(Rnn::builder(Cell::Gru, 2, usize::MAX).build(rng), &["at most"]);
    assert_refused(Rnn::builder(Cell::Gru, 2, 3).proj_size(2).build(rng), &["proj_size", "LSTM"]);
    assert_refused(lstm().num_layers(usize::MAX).build(rng), &["num_layers"]);
    assert_refused(lstm().dropout(1.5).build(rng), &["dropout", "1.5"]);
    let rnn = lstm().bidirectional(true).build(rng)?;
    assert_refused(rnn.forward(&random_pack(&[2], 5, rng), None), &["[2, 2]", "[2, 5]"]);
    assert_refused(
        rnn.forward(&random_pack(&[2], 2, rng), Some(&rnn.zero_state(4)?)),
        &["initial state", "[1, 6]", "[4, 6]"],
    );
    assert_refused(rnn.step(&Array2::zeros((1, 2)), &mut rnn.zero_state(1)?), &["bidirectional"]);
    let wide = Rnn::builder(Cell::Lstm, 1, 1100).build(rng)?;
    assert_refused(wide.forward(&random_pack(&[1000; 1000], 1, rng), None), &["activations"]);
    Ok(())
}

#[test]
fn a_reverse_network_is_the_second_direction_of_a_bidirectional_one() -> Outcome {
    let (rng, config) = (&mut Rng::new(1), Rnn::builder(Cell::Lstm, 3, 4).keep_cells(true));
    let (both, x) =
        (config.clone().bidirectional(true).build(rng)?, random_pack(&[2, 0, 5, 3], 3, rng));
    let second = both
        .weights()
        .into_iter()
        .filter_map(|(name, own)| Some((name.strip_suffix("_reverse")?.into(), own)));
    let reverse = config.clone().reverse(true).build_from(&second.collect())?;
    let d = random(&[10, 4], rng);
    let results = |rnn: &Rnn| {
        let tape = packrnn::Tape::recording();
        let input = tape.input(&x);
        let pass = tape.rnn(rnn, &input, None)?;
        let own = |all| tape.slice(all, 1, rnn.config().output_size() - 4..);
        let (output, cells) = (own(pass.output().data())?, own(pass.cells().unwrap().data())?);
        let loss = tape.loss(&tape.mul(&tape.add(&output, &cells)?, &d)?, packrnn::Loss::Sum)?;
        let last = own(pass.last())?;
        let d_input = tape.backward(&loss)?.input(input.data())?.clone();
        anyhow::Ok([output.value().clone(), cells.value().clone(), last.value().clone(), d_input])
    };
    for (found, expected) in results(&reverse)?.iter().zip(results(&both)?) {
        assert_close("reverse", found, &expected);
    }
    assert_refused(
        config.reverse(true).bidirectional(true).build(rng),
        &["reverse", "one direction"],
    );
    Ok(())
}
