//! A loop of single steps against the call on whole sequences, with dropout on.

use packrnn::rnn::RnnConfig;
use packrnn::{
    Cell, Device, Embedding, Loss, Module, PackedSequence, Result, Rng, Rnn, State, Tape, Tensor,
    Var,
};

use crate::recurrence::random_pack;
use crate::support::*;

const OPTIONS: [fn(RnnConfig, f32) -> RnnConfig; 8] = [
    RnnConfig::dropout,
    RnnConfig::locked_input_dropout,
    RnnConfig::locked_hidden_dropout,
    RnnConfig::locked_output_dropout,
    RnnConfig::weight_dropout,
    RnnConfig::state_dropout,
    RnnConfig::zoneout,
    RnnConfig::cell_zoneout,
];

fn stepwise(tape: &Tape, rnn: &Rnn, x: &PackedSequence<Var>) -> Result<PackedSequence<Var>> {
    let (mut state, mut outputs) = (None::<State<Var>>, Vec::new());
    for (step, &rows) in x.batch_sizes().iter().enumerate() {
        let live = state.map(|state| state.try_map(|part| tape.slice(part, 0, ..rows)));
        let stepped = tape.rnn_step(rnn, &tape.time_step(x, step)?, live.transpose()?.as_ref())?;
        outputs.push(stepped.output().clone());
        state = Some(stepped.state().clone());
    }
    tape.pack_steps(&outputs, x.arrangement())
}

/// The output, and the gradients of the input and of every parameter.
fn pass(rnn: &Rnn, in_a_loop: bool) -> Result<Vec<Tensor>> {
    let tape = Tape::training(&mut Rng::new(7));
    let x = tape.input(&random_pack(&[2, 5, 1, 4], 3, &mut Rng::new(2)));
    let y = if in_a_loop {
        stepwise(&tape, rnn, &x)?
    } else {
        tape.rnn(rnn, &x, None)?.output().clone()
    };
    let loss = tape.squared_error(&y, &1.0, Loss::Sum)?;
    let gradients = tape.backward(&loss)?;
    let mut results = vec![y.data().value().clone(), gradients.input(x.data())?.clone()];
    for (_, param) in rnn.params() {
        results.extend(gradients.get(param)?);
    }
    Ok(results)
}

pub fn check_masks(device: &Device) -> Outcome {
    let plain = || Rnn::builder(Cell::Lstm, 3, 6).num_layers(2);
    let mut configs = Vec::from_iter(OPTIONS.map(|option| option(plain(), 0.4)));
    configs.push(OPTIONS.iter().fold(plain().proj_size(4), |config, option| option(config, 0.2)));
    let gru = Rnn::builder(Cell::Gru, 3, 6).num_layers(2);
    configs.push(OPTIONS[..7].iter().fold(gru, |config, option| option(config, 0.2)));
    for config in configs {
        let mut rnn = config.clone().build(&mut Rng::new(1))?;
        rnn.set_device(device)?;
        for (stepped, whole) in pass(&rnn, true)?.iter().zip(&pass(&rnn, false)?) {
            assert_close(&config, stepped, whole);
        }
    }
    Ok(())
}

#[test]
fn a_loop_has_the_masks_of_the_whole_sequences() -> Outcome {
    check_masks(&Device::cpu())
}

#[test]
fn a_row_keeps_its_mask_when_it_moves_and_another_tape_draws_anew() -> Outcome {
    let rng = &mut Rng::new(1);
    let rnn = Rnn::builder(Cell::Gru, 2, 32).locked_output_dropout(0.5).build(rng)?;
    let x = random(&[2, 2], rng);
    let zeros = |y: &Var| Vec::from_iter(values(y.value()).iter().map(|&y| y == 0.0));
    let tape = Tape::training(rng);
    let first = tape.rnn_step(&rnn, &x, None)?;
    let swapped = first.state().try_map(|part| tape.select_rows(part, &[1, 0]))?;
    let mut moved = zeros(tape.rnn_step(&rnn, &x, Some(&swapped))?.output());
    assert_ne!(moved, zeros(first.output()));
    moved.rotate_left(32);
    assert_eq!(moved, zeros(first.output()));
    assert_ne!(moved, zeros(Tape::training(rng).rnn_step(&rnn, &x, None)?.output()));
    Ok(())
}

#[test]
fn a_loop_drops_the_same_words_at_every_step() -> Outcome {
    let embedding = Embedding::builder(20, 2).dropout(0.5).build(&mut Rng::new(1))?;
    let ids: Vec<usize> = (0..60).map(|token| token % 20).collect();
    let tape = Tape::training(&mut Rng::new(7));
    let steps = ids.chunks(3).map(|ids| tape.embed(&embedding, ids)).collect::<Result<Vec<_>>>()?;
    let whole = Tape::training(&mut Rng::new(7)).embed(&embedding, &ids)?;
    assert!(values(whole.value()).contains(&0.0));
    assert_eq!(tape.concatenate(&steps, 0)?.value(), whole.value());
    Ok(())
}

/// Picks from a long value take a path of their own in the backward pass.
#[test]
fn picks_at_every_step_have_the_gradient_of_all_at_once() -> Outcome {
    let rng = &mut Rng::new(1);
    let table = Embedding::builder(500, 3).build(rng)?;
    let ids: Vec<usize> = (0..400).map(|_| rng.below(90)).collect();
    let gradient = |ids_per_call: usize, pick: usize| {
        let tape = Tape::recording();
        let mut parts = Vec::new();
        for ids in ids.chunks(ids_per_call) {
            parts.push(match pick {
                0 => tape.embed(&table, ids)?,
                1 => tape.select_rows(table.weight(), ids)?,
                _ => tape.select_rows(&tape.reshape(table.weight(), &[500, 3, 1])?, ids)?,
            });
        }
        let picked = tape.reshape(&tape.concatenate(&parts, 0)?, &[400, 3])?;
        let loss = tape.squared_error(&picked, &ramp(400, 3), Loss::Sum)?;
        tape.backward(&loss)?.get(table.weight()).map(Option::unwrap)
    };
    for pick in 0..3 {
        assert_close(pick, &gradient(2, pick)?, &gradient(400, 0)?);
    }
    Ok(())
}
