//! Cells of the user's own through `scan`, against the layers and the linear recurrence.

use packrnn::autograd::expression::{sigmoid, tanh};
use packrnn::{
    Cell, Direction, LinearRef, Loss, Module, PackedSequence, Result, Rng, Rnn, State, Tape,
    Tensor, Var,
};

use crate::recurrence::random_pack;
use crate::support::*;

/// Unsorted, with a tie and an empty sequence; single steps; no tokens; and no sequences.
pub const BATCHES: [&[usize]; 4] = [&[2, 5, 0, 2, 4], &[1, 1], &[0, 0], &[]];

/// What `pass` gives from a random input and state, and the gradients of those and of the parameters.
pub fn results(
    rnn: &Rnn,
    lengths: &[usize],
    pass: impl Fn(&Tape, &PackedSequence<Var>, &State<Var>) -> Result<Vec<Var>>,
) -> Result<Vec<Tensor>> {
    let (tape, rng) = (Tape::recording(), &mut Rng::new(2));
    let x = tape.input(&random_pack(lengths, rnn.config().input_size(), rng));
    let state = rnn
        .zero_state(lengths.len())?
        .try_map(|part| Result::Ok(tape.input(&random(part.shape(), rng))))?;
    let outputs = pass(&tape, &x, &state)?;
    let mut loss = Var::from(Tensor::from(0.0));
    for y in &outputs {
        loss = tape.add(&loss, &tape.squared_error(y, &random(y.shape(), rng), Loss::Sum)?)?;
    }
    let gradients = tape.backward(&loss)?;
    let mut all = Vec::from_iter(outputs.iter().map(|y| y.value().clone()));
    for input in [x.data()].into_iter().chain(state.hidden()).chain(state.cell()) {
        all.push(gradients.input(input)?.clone());
    }
    for (_, param) in rnn.params() {
        all.push(gradients.get(param)?.map_or_else(|| Tensor::zeros(param.shape()), Ok)?);
    }
    Ok(all)
}

#[track_caller]
pub fn assert_all_close(what: impl std::fmt::Debug, found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(found.len(), expected.len());
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_close((&what, number), found, expected);
    }
}

#[test]
fn an_lstm_of_ones_own_is_the_layer_in_either_direction() -> Outcome {
    for direction in [Direction::Forward, Direction::Reverse] {
        let rnn = Rnn::builder(Cell::Lstm, 3, 4)
            .reverse(direction == Direction::Reverse)
            .build(&mut Rng::new(1))?;
        let [weight_ih, weight_hh, bias_ih, bias_hh] =
            [0, 1, 2, 3].map(|index| rnn.params()[index].1);
        for lengths in BATCHES {
            let found = results(&rnn, lengths, |tape, x, state| {
                let x = tape.linear(LinearRef::new(weight_ih, Some(bias_ih)), x)?;
                let (y, [h, c]) = tape.scan(
                    &x,
                    direction,
                    [&state.hidden()[0], &state.cell()[0]],
                    |x, [h, c]| {
                        let sums = tape
                            .add(&x, &tape.linear(LinearRef::new(weight_hh, Some(bias_hh)), &h)?)?;
                        let [i, f, g, o] = tape.chunk(&sums, 1)?;
                        let c = tape.eval(sigmoid(f) * c + sigmoid(i) * tanh(g))?;
                        let h = tape.eval(sigmoid(o) * tanh(&c))?;
                        Ok((h.clone(), [h, c]))
                    },
                )?;
                Ok(vec![y.into_data(), h, c])
            })?;
            let expected = results(&rnn, lengths, |tape, x, state| {
                let y = tape.rnn(&rnn, x, Some(state))?;
                Ok(vec![y.output().data().clone(), y.last().clone(), y.state().cell()[0].clone()])
            })?;
            assert_all_close((direction, lengths), &found, &expected);
        }
    }
    Ok(())
}

#[test]
fn the_linear_recurrence_is_its_loop_with_a_broadcast_factor_too() -> Outcome {
    // The network only gives the shapes, and its bias a factor for each column.
    let rnn = Rnn::builder(Cell::RnnTanh, 19, 19).build(&mut Rng::new(1))?;
    let factors = rnn.params()[2].1;
    for (direction, lengths) in [Direction::Forward, Direction::Reverse]
        .into_iter()
        .flat_map(|direction| BATCHES.map(|lengths| (direction, lengths)))
    {
        let found = results(&rnn, lengths, |tape, x, state| {
            Ok(vec![
                tape.linear_recurrence(factors, x, direction, Some(&state.hidden()[0]))?
                    .into_data(),
            ])
        })?;
        let expected = results(&rnn, lengths, |tape, x, state| {
            let (y, _) = tape.scan(x, direction, [&state.hidden()[0]], |x, [h]| {
                let h = tape.eval(factors * h + x)?;
                Ok((h.clone(), [h]))
            })?;
            Ok(vec![y.into_data()])
        })?;
        assert_all_close((direction, lengths), &found, &expected);
    }
    Ok(())
}

#[test]
fn mismatched_states_outputs_and_factors_are_refused() -> Outcome {
    let (tape, rng, forward) = (Tape::recording(), &mut Rng::new(1), Direction::Forward);
    let (x, h) = (random_pack(&[1, 3], 2, rng), random(&[2, 2], rng));
    let one_row = Var::from(random(&[1, 2], rng));
    assert_refused(
        tape.scan(&x, forward, [&one_row], |x, state| Ok((x, state))),
        &["initial state", "[2, ..]"],
    );
    assert_refused(
        tape.scan(&x, forward, [&h], |_, state| Ok((h.clone().into(), state))),
        &["output of step 1", "[1, ..]"],
    );
    assert_refused(
        tape.scan(&x, forward, [&h], |x, _| Ok((x, [one_row.clone()]))),
        &["part 0", "step 0", "[2, 2]"],
    );

    assert_refused(
        tape.linear_recurrence(&x, &x, forward, Some(&one_row)),
        &["initial state", "[2, 2]"],
    );
    assert_refused(tape.linear_recurrence(x.data(), &x, forward, None), &["plain [4, 2]"]);
    assert_refused(tape.linear_recurrence(&x.select(&[1, 0])?, &x, forward, None), &["lengths"]);
    assert_refused(
        tape.linear_recurrence(&x, &tape.slice(&x, 1, ..1)?, forward, None),
        &["broadcasts", "[4, 1]"],
    );
    Ok(())
}
