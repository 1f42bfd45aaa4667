//! Live streams, and the rows of a state.

use packrnn::ndarray::{Array2, Array3, Ix2, s};
use packrnn::serve::{Rows, Streams};
use packrnn::{
    Cell, Device, Embedding, LayerNorm, Linear, Module, PackedSequence, Packing, Rng, Rnn, State,
    Tape, Tensor,
};

use crate::int8::int8;
use crate::recurrence::CELLS;
use crate::support::*;

fn tensor_of(rows: &Rows) -> Tensor {
    rows.view().to_owned().into()
}

fn random_state(rnn: &Rnn, batch: usize, rng: &mut Rng) -> Outcome<State> {
    rnn.zero_state(batch)?.try_map(|part| Ok(random(part.shape(), rng)))
}

#[test]
fn clients_that_come_and_go_get_the_bits_that_each_would_alone() -> Outcome {
    let rng = &mut Rng::new(1);
    let plain = CELLS.map(|cell| Rnn::builder(cell, 90, 0).hidden_sizes(&[130, 41]));
    let special = Rnn::builder(Cell::Lstm, 90, 130).proj_size(33).zoneout(0.2).cell_zoneout(0.1);
    for config in plain.into_iter().chain([special.num_layers(2)]) {
        for (device, threads) in [(Device::cpu(), 3), (int8(), 2), (int8(), 1)] {
            let rnn = config.clone().build(rng)?.for_inference(&device)?;
            let (mut streams, mut rows) = (Streams::new(&rnn)?, Rows::with_threads(threads)?);
            let mut clients = Vec::new();
            for round in 0..12 {
                for _ in 0..rng.below(16) {
                    clients.push((streams.join()?, rnn.zero_state(1)?));
                }
                rng.shuffle(&mut clients);
                for (client, _) in clients.split_off(clients.len() * 9 / 10) {
                    streams.leave(client)?;
                }
                assert_eq!(streams.len(), clients.len());

                let ready = &clients[..rng.below(clients.len() + 1)];
                let steps = Vec::from_iter(
                    ready.iter().map(|(client, _)| (*client, rng.below([2, 6][round % 2]))),
                );
                let x = random(&[steps.iter().map(|(_, count)| count).sum(), 90], rng)
                    .to_array::<Ix2>()?;
                rows.load(&x)?;
                streams.advance(&steps, &mut rows)?;
                let mut end = 0;
                for ((_, state), &(_, count)) in clients.iter_mut().zip(&steps) {
                    let own = s![end..end + count, ..];
                    let pack = PackedSequence::new(
                        x.slice(own),
                        Packing::new(&vec![1; count], Some(&[0]))?,
                    )?;
                    let alone = rnn.forward(&pack, Some(state))?;
                    assert_eq!(rows.view().slice(own).into_dyn(), alone.output().data().view()?);
                    (*state, end) = (alone.state().clone(), end + count);
                }
            }
            for (client, state) in &clients {
                assert_eq!(&streams.state(*client)?, state);
            }
        }
    }
    Ok(())
}

#[test]
fn the_other_layers_give_what_the_tape_does() -> Outcome {
    let (rng, tape, mut rows) = (&mut Rng::new(1), Tape::inference(), Rows::new());
    let (mut norm, linear) = (LayerNorm::new(21)?, Linear::new(21, 50, rng)?);
    norm.load_weights(&named([("weight", random(&[21], rng)), ("bias", random(&[21], rng))]))?;
    let table = Embedding::builder(9, 21).ignore_label(-1);
    for config in [table, table.max_norm(2.0)] {
        let (embedding, ids) = (config.build(rng)?, [8, -1, 0, 3, 3]);
        rows.embed(&embedding, &ids)?;
        let x = embedding.forward(&ids)?;
        assert_eq!(tensor_of(&rows), x);
        rows.layer_norm(&norm)?;
        assert_close("norm", &tensor_of(&rows), tape.layer_norm(&norm, &x)?.value());
        rows.view_mut().mapv_inplace(f32::abs);
        let logits = linear.forward(&rows.view())?;
        rows.linear(&linear)?;
        rows.softmax();
        assert_eq!(&tensor_of(&rows), tape.softmax(&logits, 1)?.value());
        rows.load(&logits)?;
        rows.log_softmax();
        assert_eq!(&tensor_of(&rows), tape.log_softmax(&logits, 1)?.value());
    }
    rows.load(&ramp(3, 5).t())?;
    assert_eq!(rows.view(), ramp(3, 5).t());
    Ok(())
}

#[test]
fn a_refused_call_changes_nothing() -> Outcome {
    let rng = &mut Rng::new(1);
    let config = Rnn::builder(Cell::Lstm, 3, 4);
    assert_refused(
        Streams::new(&config.clone().bidirectional(true).build(rng)?),
        &["bidirectional"],
    );
    assert_refused(Streams::new(&config.clone().reverse(true).build(rng)?), &["reverse"]);
    assert_refused(Rows::with_threads(0), &["threads", "1 to 16"]);

    let rnn = config.build(rng)?;
    let (mut streams, mut rows) = (Streams::new(&rnn)?, Rows::new());
    let (gone, stranger) = (streams.join()?, Streams::new(&rnn)?.join()?);
    streams.leave(gone)?;
    let (client, state) = (streams.join()?, random_state(&rnn, 1, rng)?);
    streams.set_state(client, &state)?;
    assert_refused(streams.advance(&[], &mut rows), &["input", "[0, 3]"]);
    rows.load(&ramp(2, 3))?;
    for other in [gone, stranger] {
        assert_refused(streams.advance(&[(client, 1), (other, 1)], &mut rows), &["has left"]);
        assert_refused(streams.leave(other), &["has left"]);
        assert_refused(streams.state(other), &["has left"]);
        assert_refused(streams.set_state(other, &state), &["has left"]);
    }
    assert_refused(streams.advance(&[(client, 1), (client, 1)], &mut rows), &["twice"]);
    assert_refused(streams.advance(&[(client, usize::MAX)], &mut rows), &["2 in all"]);
    assert_refused(streams.set_state(client, &rnn.zero_state(2)?), &["[1, 4]", "[2, 4]"]);
    assert_refused(rows.load(&Array3::zeros((1, 2, 3))), &["[N, width]"]);
    assert_refused(rows.linear(&Linear::new(4, 4, rng)?), &["linear", "[2, 4]"]);
    assert_refused(rows.layer_norm(&LayerNorm::new(4)?), &["layer_norm", "[2, 4]"]);
    assert_refused(rows.layer_norm(&LayerNorm::new(3)?.epsilon(0.0)), &["epsilon"]);
    assert_refused(rows.embed(&Embedding::builder(5, 3).build(rng)?, &[1, 5]), &["0..5", "5 at"]);
    assert_eq!((rows.view(), streams.state(client)?), (ramp(2, 3).view(), state));
    Ok(())
}

#[test]
fn a_states_rows_are_selected_joined_assigned_and_reset() -> Outcome {
    let numbered = |rows: &[f32]| {
        let part = |width| {
            Array2::from_shape_fn((rows.len(), width), |(row, _)| rows[row] * width as f32).into()
        };
        State::<Tensor>::new(vec![part(2), part(3)], vec![part(4), part(5)])
    };
    let mut state = numbered(&[1.0, 2.0, 3.0]);
    assert_eq!(state.select(&[2, 0, 2])?, numbered(&[3.0, 1.0, 3.0]));
    assert_eq!(
        State::join(&[&state, &state.select(&[])?, &numbered(&[7.0])])?,
        numbered(&[1.0, 2.0, 3.0, 7.0])
    );
    state.assign(&[2, 0], &numbered(&[8.0, 9.0]))?;
    state.reset(&[1, 1])?;

    assert_refused(state.select(&[3]), &["0..3", "3"]);
    assert_refused(state.reset(&[0, 3]), &["0..3"]);
    assert_refused(state.assign(&[0, 0], &numbered(&[1.0, 2.0])), &["0 twice"]);
    assert_refused(state.assign(&[0], &numbered(&[1.0, 2.0])), &["1 rows", "2"]);
    let (other_layers, other_widths) = (
        State::new(state.hidden().to_vec(), vec![]),
        State::new(state.cell().to_vec(), state.hidden().to_vec()),
    );
    assert_refused(State::join(&[&state, &other_layers]), &["2 cell", "0 cell"]);
    assert_refused(State::join(&[&state, &other_widths]), &["[3, 2]", "[3, 4]"]);
    assert_refused(State::join(&[]), &["at least one"]);
    assert_refused(State::join(&[&State::new(vec![1.0.into()], vec![])]), &["width"]);
    assert_eq!(state, numbered(&[9.0, 0.0, 8.0]));
    Ok(())
}

#[test]
fn a_saved_state_comes_back_whole_or_is_refused() -> Outcome {
    let (rng, folder) = (&mut Rng::new(1), tempfile::tempdir()?);
    let path = folder.path().join("state");
    for cell in [Cell::Gru, Cell::Lstm] {
        let rnn = Rnn::builder(cell, 2, 3).num_layers(12).build(rng)?;
        rnn.weights().write(&path)?;
        assert_refused(State::load(&path), &["is not a state"]);
        let state = random_state(&rnn, 4, rng)?;
        state.save(&path)?;
        assert_eq!(State::load(&path)?, state);
    }
    let mut bytes = std::fs::read(&path)?;
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes)?;
    assert_refused(State::load(&path), &["damaged"]);
    Ok(())
}
