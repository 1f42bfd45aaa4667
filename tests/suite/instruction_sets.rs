//! Products and activations against plain f64 arithmetic, and the layers' tests again on every
//! instruction set that this CPU has.

use packrnn::ndarray::{Array2, Ix2};
use packrnn::{Cell, Loss, Module, Rng, Rnn, Tape, Tensor};

use crate::recurrence::random_pack;
use crate::support::*;

fn wide(x: &Tensor) -> Array2<f64> {
    x.to_array::<Ix2>().unwrap().mapv(f64::from)
}

fn narrow(x: Array2<f64>) -> Tensor {
    x.mapv(|x| x as f32).into()
}

#[test]
fn products_match_f64_at_every_edge_of_a_tile() -> Outcome {
    let rng = &mut Rng::new(1);
    let small = (0..=13).flat_map(|rows| {
        [0, 1, 7, 8, 17, 48, 63, 64, 130].map(|cols| [rows, (rows + cols) % 11, cols])
    });
    for [rows, depth, cols] in small.chain([
        [1, 70, 600],
        [250, 530, 90],
        [2100, 9, 110],
        [20, 1100, 300],
        [600, 128, 9],
        [2, 1100, 300],
    ]) {
        let (tape, d) = (Tape::recording(), random(&[rows, cols], rng));
        let a = tape.input(&random(&[rows, depth], rng));
        let b = tape.input(&random(&[depth, cols], rng));
        let (y, what) = (tape.matmul(&a, &b)?, [rows, depth, cols]);
        let loss = tape.mul(&y, &d).and_then(|weighted| tape.loss(&weighted, Loss::Sum))?;
        let gradients = tape.backward(&loss)?;
        assert_close(what, y.value(), &narrow(wide(a.value()).dot(&wide(b.value()))));
        assert_close(what, gradients.input(&a)?, &narrow(wide(&d).dot(&wide(b.value()).t())));
        assert_close(what, gradients.input(&b)?, &narrow(wide(a.value()).t().dot(&wide(&d))));
    }
    Ok(())
}

#[test]
fn activations_match_f64_to_a_few_units_in_the_last_place() -> Outcome {
    let x = list((-8000..8000).map(|x| x as f32 / 100.0).chain([
        1e-6,
        -1e-20,
        f32::INFINITY,
        f32::NEG_INFINITY,
    ]));
    let tape = Tape::inference();
    let exact: [fn(f64) -> f64; 3] = [f64::tanh, |x| 1.0 / (1.0 + (-x).exp()), f64::exp];
    for (y, exact) in [tape.tanh(&x)?, tape.sigmoid(&x)?, tape.exp(&x)?].iter().zip(exact) {
        for (x, y) in values(&x).into_iter().zip(values(y.value())) {
            let expected = exact(x.into()) as f32;
            assert!(
                y == expected || (y - expected).abs() <= 4.0 * f32::EPSILON * expected.abs(),
                "{y} at {x}"
            );
        }
    }
    Ok(())
}

#[test]
fn tanh_never_passes_one_and_lets_nan_through() -> Outcome {
    let near_one = (7f32.to_bits()..8.1f32.to_bits()).map(f32::from_bits);
    let x = list([f32::NAN, f32::MAX, 1e10].into_iter().chain(near_one));
    let y = values(Tape::inference().tanh(&x)?.value());
    assert!(y[0].is_nan() && y[1..].iter().all(|y| (0.999_99..=1.0).contains(y)));
    Ok(())
}

#[test]
fn wide_layers_match_a_plain_f64_loop() -> Outcome {
    let (rng, logistic) = (&mut Rng::new(1), |x: f64| 1.0 / (1.0 + (-x).exp()));
    for (cell, units) in [(Cell::Lstm, 131), (Cell::Gru, 150)] {
        let rnn = Rnn::builder(cell, 9, units).bias(false).build(rng)?;
        let x = random_pack(&[6; 7], 9, rng);
        let [input, recurrent] =
            ["weight_ih_l0", "weight_hh_l0"].map(|name| wide(&get(&rnn.weights(), name)));
        let (mut h, mut c) = (Array2::zeros((7, units)), Array2::<f64>::zeros((7, units)));
        for step in wide(x.data()).exact_chunks((7, 9)) {
            let (x, r) = (step.dot(&input.t()), h.dot(&recurrent.t()));
            for ((row, unit), h) in h.indexed_iter_mut() {
                let (at, c) = (|gate: usize| [row, gate * units + unit], &mut c[[row, unit]]);
                let sum = |gate: usize| x[at(gate)] + r[at(gate)];
                if cell == Cell::Lstm {
                    *c = logistic(sum(1)) * *c + logistic(sum(0)) * sum(2).tanh();
                    *h = logistic(sum(3)) * c.tanh();
                } else {
                    *h = logistic(sum(1)) * *h
                        + logistic(-sum(1)) * (x[at(2)] + logistic(sum(0)) * r[at(2)]).tanh();
                }
            }
        }
        assert_close(cell, rnn.forward(&x, None)?.last(), &narrow(h));
    }
    Ok(())
}

#[test]
#[ignore = "run by the next test, with a variable set"]
fn report_the_set() {
    println!("set: {:?}", packrnn::instruction_set());
}

#[test]
fn the_requested_set_is_the_one_in_use_and_an_unknown_one_is_refused() -> Outcome {
    let arguments = ["report_the_set", "--ignored", "--nocapture"];
    for set in instruction_sets()? {
        let report = rerun(&arguments, &[("PACKRNN_ISA", set)])?;
        assert!(report.contains(&format!("set: Ok({set:?})")), "{set}: {report}");
    }
    let report = rerun(&arguments, &[("PACKRNN_ISA", "mmx")])?;
    assert!(report.contains("set: Err(") && report.contains("mmx"), "{report}");
    Ok(())
}

#[test]
fn every_other_set_passes_too() -> Outcome {
    let topics = [
        "instruction_sets::",
        "recurrence::",
        "regularisers::",
        "operations::",
        "optimisers::",
        "crf::",
        "ctc::",
        "scans::",
    ];
    for set in &instruction_sets()?[1..] {
        rerun(&[&topics[..], &["--skip", "every_other_set"]].concat(), &[("PACKRNN_ISA", set)])?;
    }
    Ok(())
}
