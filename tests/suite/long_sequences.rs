//! One sequence of 100,000 steps, beside one of a single step and an empty one, against f64.

use packrnn::ndarray::{Array1, Array2, Axis, Ix2};
use packrnn::{
    CattedSequence, Cell, Conv1d, Crf, Ctc, Direction, Loss, Module, PackedSequence, Reduction,
    Rng, Rnn, Tape, Tensor, Window,
};

use crate::crf::log_sum;
use crate::recurrence::{LAYER_NORM_CELLS, random_pack};
use crate::support::*;

const STEPS: usize = 100_000;
const LENGTHS: [usize; 3] = [STEPS, 1, 0];

fn random_rows(width: usize, rng: &mut Rng) -> Outcome<CattedSequence<Array2<f32>>> {
    let sequences =
        LENGTHS.map(|length| Array2::from_shape_simple_fn((length, width), || rng.normal()));
    Ok(CattedSequence::from_arrays(&sequences)?)
}

/// The forward and the backward algorithm on a chain of states, with `moves[from][to]`. It returns the
/// log of the sum over the paths, and each step's probability of each state.
fn forward_backward(
    start: &[f64],
    moves: &Array2<f64>,
    end: &[f64],
    emitted: &Array2<f64>,
) -> (f64, Array2<f64>) {
    let (states, mut ahead, mut behind) = (0..start.len(), emitted.clone(), emitted.clone());
    for step in 0..STEPS {
        let back = STEPS - 1 - step;
        for state in states.clone() {
            if step == 0 {
                ahead[[0, state]] += start[state];
                behind[[back, state]] += end[state];
            } else {
                ahead[[step, state]] += log_sum(
                    states.clone().map(|from| ahead[[step - 1, from]] + moves[[from, state]]),
                );
                behind[[back, state]] +=
                    log_sum(states.clone().map(|to| behind[[back + 1, to]] + moves[[state, to]]));
            }
        }
    }
    let total = log_sum(states.map(|state| ahead[[STEPS - 1, state]] + end[state]));
    (total, (ahead + behind - emitted - total).exp())
}

fn long_rows(rows: &Tensor) -> Outcome<Array2<f32>> {
    Ok(rows.to_array::<Ix2>()?.slice_axis(Axis(0), (..STEPS).into()).to_owned())
}

#[test]
fn the_crf_stays_exact() -> Outcome {
    let rng = &mut Rng::new(1);
    let (crf, emissions) = (Crf::new(3, rng)?, random_rows(3, rng)?);
    let wide =
        |name: &str| Vec::from_iter(values(&get(&crf.weights(), name)).into_iter().map(f64::from));
    let (start, end, moves) = (
        wide("start_transitions"),
        wide("end_transitions"),
        Array2::from_shape_vec((3, 3), wide("transitions"))?,
    );
    let emitted = emissions.to_arrays()?[0].mapv(f64::from);
    let (total, marginals) = forward_backward(&start, &moves, &end, &emitted);
    assert_close(
        "marginals",
        &long_rows(crf.marginals(&emissions)?.data())?.into(),
        &marginals.mapv(|p| p as f32).into(),
    );

    let best = crf.decode(&emissions)?;
    let (tags, mut best_so_far) = (best.data(), Array1::from(start.clone()) + emitted.row(0));
    let mut score = start[tags[0]] + emitted[[0, tags[0]]] + end[tags[STEPS - 1]];
    for step in 1..STEPS {
        score += moves[[tags[step - 1], tags[step]]] + emitted[[step, tags[step]]];
        let best_into =
            |to| (0..3).map(|from| best_so_far[from] + moves[[from, to]]).fold(f64::MIN, f64::max);
        best_so_far = Array1::from_shape_fn(3, best_into) + emitted.row(step);
    }
    let best_score = (best_so_far + Array1::from(end)).fold(f64::MIN, |a, &b| a.max(b));
    assert!(best_score - score < 1e-4, "{score}, not {best_score}");
    let losses =
        values(Tape::inference().crf_loss(&crf, &emissions, &best, Loss::PerSequence)?.value());
    assert_close("losses", &list([losses[0], losses[2]]), &list([(total - score) as f32, 0.0]));
    Ok(())
}

#[test]
fn ctc_stays_exact() -> Outcome {
    let (tape, ctc) = (Tape::recording(), Ctc::new());
    let x = tape.input(&random_rows(3, &mut Rng::new(1))?.map(|all| all * 0.1 - 1.1)?);
    let targets = CattedSequence::from_slices([vec![1, 2], vec![2], vec![]])?;
    let losses = tape.ctc_loss(&ctc, &x, &targets, Loss::PerSequence)?;
    let sum = tape.loss(&losses, Loss::Sum)?;
    let found = long_rows(tape.backward(&sum)?.input(x.data())?)?;

    let (classes, never) = ([0, 1, 0, 2, 0], f64::NEG_INFINITY);
    let may_move =
        |(from, to)| if to == from || to == from + 1 || (from, to) == (1, 3) { 0.0 } else { never };
    let emitted = long_rows(x.data().value())?.select(Axis(1), &classes).mapv(f64::from);
    let (start, end) = ([0.0, 0.0, never, never, never], [never, never, never, 0.0, 0.0]);
    let (total, states) =
        forward_backward(&start, &Array2::from_shape_fn((5, 5), may_move), &end, &emitted);
    let one_step = -x.data().value().view()?[[STEPS, 2]];
    assert_eq!(values(losses.value())[1..], [one_step, 0.0]);
    assert_close("loss", &values(losses.value())[0].into(), &(-total as f32).into());
    let expected = states
        .dot(&Array2::from_shape_fn((5, 3), |(state, class)| -f64::from(classes[state] == class)));
    assert_within(1e-3, "gradient", &found.into(), &expected.mapv(|d| d as f32).into());

    let mut aligned = ctc.align(&x.value(), &targets)?.to_arrays()?[0].to_vec();
    aligned.dedup();
    aligned.retain(|&class| class != 0);
    assert_eq!(aligned, [1, 2]);
    let beams = ctc.beam_search(&x.value(), 2)?;
    assert!(beams[0][0].log_probability.is_finite() && beams[2][0].labels.is_empty());
    Ok(())
}

#[test]
fn recurrences_and_windows_stay_exact() -> Outcome {
    let (tape, rng) = (Tape::recording(), &mut Rng::new(1));
    let x = tape.input(&random_rows(1, rng)?.convert::<packrnn::Packing>()?);
    let rows =
        x.value().map(|all| all.to_array::<Ix2>().unwrap())?.to_arrays()?.remove(0).mapv(f64::from);
    let long = |y: &PackedSequence<packrnn::Var>| {
        y.value().select(&[0]).unwrap().into_data().reshape(&[STEPS]).unwrap()
    };
    let mut state = 0.0;
    let expected = list(rows.iter().map(|x| {
        state = 0.875 * state + x;
        state as f32
    }));
    let fused = tape.linear_recurrence(&0.875, &x, Direction::Forward, None)?;
    let (scanned, _) =
        tape.scan(&x, Direction::Forward, [&Tensor::zeros(&[3, 1])?], |x, [h]| {
            let h = tape.eval(0.875 * h + x)?;
            Ok((h.clone(), [h]))
        })?;
    assert_close("fused", &long(&fused), &expected);
    assert_close("scanned", &long(&scanned), &expected);

    let mut adding = Conv1d::new(1, 1, Window::causal(2), rng)?.without_bias();
    adding.load_weights(&named([("weight", Tensor::from_vec(vec![1.0; 2], &[1, 1, 2])?)]))?;
    let expected = list(
        (0..STEPS)
            .map(|step| rows.slice_axis(Axis(0), (step.max(1) - 1..=step).into()).sum() as f32),
    );
    let (convolved, pooled) =
        (tape.conv1d(&adding, &x)?, tape.pool_windows(&x, Window::causal(2), Reduction::Sum)?);
    assert_close("convolved", &long(&convolved), &expected);
    assert_close("pooled", &long(&pooled), &expected);

    let loss = tape.loss(&tape.eval(fused + scanned + convolved + pooled)?, Loss::Sum)?;
    let gradient = x.in_packed_order(tape.backward(&loss)?.input(x.data())?.clone())?;
    assert_close(
        "gradient",
        &gradient.first()?,
        &list([8.0 + 8.0 + 2.0 + 2.0, 4.0, 0.0]).reshape(&[3, 1])?,
    );
    Ok(())
}

#[test]
fn layer_norm_cells_with_resets_end_as_their_last_episode_does() -> Outcome {
    let rng = &mut Rng::new(1);
    let x = random_pack(&LENGTHS, 2, rng);
    let resets = PackedSequence::from_slices(
        LENGTHS.map(|length| Vec::from_iter((0..length).map(|step| step % 1000 == 990))),
    )?;
    for cell in LAYER_NORM_CELLS.into_iter().chain([Cell::Gru]) {
        let (rnn, tape) = (Rnn::builder(cell, 2, 4).build(rng)?, Tape::recording());
        assert!(values(rnn.forward(&x, None)?.output().data()).iter().all(|y| y.abs() <= 1.0));
        let last = tape.rnn_with_resets(&rnn, &x, &resets, None)?.last().clone();
        let alone = rnn.forward(&x.select(&[0])?.trim(STEPS - 10, 0)?, None)?;
        assert_close(cell, tape.slice(&last, 0, ..1)?.value(), alone.last());
        let loss = tape.loss(&last, Loss::Sum)?;
        assert!(tape.backward(&loss)?.norm()?.is_normal());
    }
    Ok(())
}
