//! Element-wise functions, broadcasting, moves, sums and products.

use packrnn::ndarray::Array2;
use packrnn::{Device, LayerNorm, Linear, Loss, Precision, Result, Rng, Tape, Tensor, Var};

use super::support::*;
use crate::support::*;

type Operation = fn(&Tape, &[Var]) -> Result<Var>;

const ELEMENT_WISE: [(&str, Operation); 25] = [
    ("tanh", |tape, x| tape.tanh(&x[0])),
    ("sigmoid", |tape, x| tape.sigmoid(&x[0])),
    ("relu", |tape, x| tape.relu(&x[0])),
    ("leaky_relu", |tape, x| tape.leaky_relu(&x[0], 0.2)),
    ("gelu", |tape, x| tape.gelu(&x[0])),
    ("silu", |tape, x| tape.silu(&x[0])),
    ("softplus", |tape, x| tape.softplus(&x[0])),
    ("log_sigmoid", |tape, x| tape.log_sigmoid(&x[0])),
    ("exp", |tape, x| tape.exp(&x[0])),
    ("abs", |tape, x| tape.abs(&x[0])),
    ("log", |tape, x| tape.log(&x[0])),
    ("sqrt", |tape, x| tape.sqrt(&x[0])),
    ("cube", |tape, x| tape.powf(&x[0], 3.0)),
    ("power of zero", |tape, x| tape.powf(&x[0], 0.0)),
    ("clamp", |tape, x| tape.clamp(&x[0], -0.25, 0.5)),
    ("clamp on one side", |tape, x| tape.clamp(&x[0], f32::NEG_INFINITY, 0.0)),
    ("dropout", |tape, x| tape.dropout(&x[0], 0.4)),
    ("add", |tape, x| tape.add(&x[0], &x[1])),
    ("sub", |tape, x| tape.sub(&x[0], &x[1])),
    ("mul", |tape, x| tape.mul(&x[0], &x[1])),
    ("div", |tape, x| tape.div(&x[0], &x[1])),
    ("maximum", |tape, x| tape.maximum(&x[0], &x[1])),
    ("minimum", |tape, x| tape.minimum(&x[0], &x[1])),
    ("squared error", |tape, x| tape.squared_error(&x[0], &x[1], Loss::PerToken)),
    ("logistic", |tape, x| tape.binary_cross_entropy_with_logits(&x[0], &x[1], Loss::PerToken)),
];

#[test]
#[ignore = "needs a GPU"]
fn element_wise_functions() -> Outcome {
    let rng = &mut Rng::new(1);
    for shape in sizes() {
        let inputs = [coarse(&shape, rng), coarse(&shape, rng)];
        for (name, operation) in ELEMENT_WISE {
            check((name, shape), &inputs, operation)?;
        }
        let mask = Array2::from_shape_simple_fn((1, shape[1]), || rng.below(2) == 0);
        check(("masked_fill", shape), &inputs, |tape, x| tape.masked_fill(&x[0], &mask, -2.0))?;
        check(("kl", shape), &inputs, |tape, x| {
            tape.kl_divergence(&x[0], &tape.abs(&x[1])?, Loss::PerToken)
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn element_wise_functions_at_nan_and_the_infinities() -> Outcome {
    let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -1.5];
    let inputs = [list(odd.repeat(5)), list(odd.into_iter().flat_map(|x| [x; 5]))];
    ELEMENT_WISE.into_iter().try_for_each(|(name, operation)| check(name, &inputs, operation))
}

#[test]
#[ignore = "needs a GPU"]
fn broadcasting_and_its_sums() -> Outcome {
    let rng = &mut Rng::new(1);
    for [rows, cols] in sizes() {
        let others: [&[usize]; 7] =
            [&[], &[cols], &[rows, 1, 1], &[2, 1], &[rows, 1, cols], &[rows, 2, 1], &[2, 1, 1, 1]];
        for other in others {
            let inputs = [random(&[rows, 2, cols], rng), random(other, rng)];
            let operation = |tape: &Tape, x: &[Var]| tape.mul(&x[1], &tape.exp(&x[0])?);
            check((rows, cols, other), &inputs, operation)?;
        }
        let on_host = random(&[cols], rng);
        check((rows, cols), &[random(&[rows, cols], rng)], |tape, x| tape.sub(&on_host, &x[0]))?;
        check((rows, cols), &[random(&[rows, cols], rng)], |tape, x| tape.div(&x[0], &3.0))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn reductions_along_an_axis() -> Outcome {
    let rng = &mut Rng::new(1);
    for shape in sizes() {
        let inputs = [coarse(&shape, rng)];
        for axis in 0..2 {
            check(("sum", shape, axis), &inputs, |tape, x| tape.sum(&x[0], axis))?;
            check(("mean", shape, axis), &inputs, |tape, x| tape.mean(&x[0], axis))?;
            check(("max", shape, axis), &inputs, |tape, x| tape.max(&x[0], axis))?;
            check(("norm", shape, axis), &inputs, |tape, x| tape.norm(&x[0], axis))?;
            check(("softmax", shape, axis), &inputs, |tape, x| tape.softmax(&x[0], axis))?;
            check(("log_softmax", shape, axis), &inputs, |tape, x| tape.log_softmax(&x[0], axis))?;
        }
        for total in [Loss::Sum, Loss::Mean, Loss::PerSequence] {
            check((total, shape), &inputs, |tape, x| tape.loss(&x[0], total))?;
        }
    }
    let odd = [list([1.0, f32::NEG_INFINITY, 200.0, 199.0, f32::NAN, 0.0]).reshape(&[3, 2])?];
    check("softmax of odd numbers", &odd, |tape, x| tape.softmax(&x[0], 1))
}

#[test]
#[ignore = "needs a GPU"]
fn moves() -> Outcome {
    let rng = &mut Rng::new(1);
    for [rows, cols] in sizes() {
        let (inputs, what) = ([random(&[rows, 2, cols], rng)], (rows, cols));
        for (a, b) in [(0, 1), (2, 0), (1, 2)] {
            check(("transpose", what, a), &inputs, |tape, x| tape.transpose(&x[0], a, b))?;
        }
        for (axis, len) in [(0, rows), (2, cols)] {
            for range in [0..len / 2, len / 3..len, len.min(64)..len] {
                check(("slice", what, &range), &inputs, |tape, x| {
                    tape.slice(&x[0], axis, range.clone())
                })?;
            }
            check(("concatenate", what), &inputs, |tape, x| {
                tape.concatenate([&x[0], &tape.tanh(&x[0])?], axis)
            })?;
        }
        let chosen = ids(rows * 3 / 2, rows, rng);
        check(("select_rows", what), &inputs, |tape, x| tape.select_rows(&x[0], &chosen))?;
    }
    let many: Vec<_> = (0..40).map(|width| random(&[3, width], rng)).collect();
    check("more parts than one launch takes", &many, |tape, x| tape.concatenate(x, 1))
}

#[test]
#[ignore = "needs a GPU"]
fn products_and_layer_norm() -> Outcome {
    let rng = &mut Rng::new(1);
    for [rows, cols] in sizes() {
        let inputs = [random(&[rows, cols], rng), random(&[cols, 3], rng)];
        check(("matmul", rows, cols), &inputs, |tape, x| tape.matmul(&x[0], &x[1]))?;
        let inputs = [random(&[3, 2, rows], rng), random(&[1, rows, cols], rng)];
        check(("batched", rows, cols), &inputs, |tape, x| tape.matmul(&x[0], &x[1]))?;
    }
    for [rows, cols] in layer_sizes() {
        let inputs = [random(&[rows, cols], rng)];
        let layers = vec![Linear::new(cols, 5, rng)?, Linear::new(5, cols, rng)?.without_bias()];
        check_model(("linear", rows, cols), &layers, &inputs, |tape, layers, x| {
            tape.linear(&layers[1], &tape.linear(&layers[0], &x[0])?)
        })?;
        let layer = LayerNorm::new(cols)?;
        check_model(("layer_norm", rows, cols), &layer, &inputs, |tape, layer, x| {
            tape.layer_norm(layer, &x[0])
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn small_products_of_a_loop_are_collected() -> Outcome {
    let rng = &mut Rng::new(1);
    let (layer, inputs) = (Linear::new(7, 7, rng)?, [random(&[50, 7], rng)]);
    check_model("more rows than one backlog holds", &layer, &inputs, |tape, layer, x| {
        (0..30).try_fold(x[0].clone(), |y, _| tape.add(&x[0], &tape.linear(layer, &y)?))
    })
}

#[test]
#[ignore = "needs a GPU"]
fn tf32_and_bf16_round_the_operands_of_products_and_keep_f32_weights() -> Outcome {
    let rng = &mut Rng::new(1);
    let (layer, inputs) = (Linear::new(256, 128, rng)?, [random(&[64, 256], rng)]);
    let linear = |tape: &Tape, layer: &Linear, x: &[Var]| tape.linear(layer, &x[0]);
    let expected = results_on(&Device::cpu(), &layer, &inputs, linear)?;
    for (precision, tolerance) in [(Precision::Tf32, 2e-3), (Precision::Bf16, 1e-2)] {
        let device = gpu().with_precision(precision)?;
        let found = results_on(&device, &layer, &inputs, linear)?;
        assert_alike(tolerance, precision, &found, &expected);
        let errors =
            values(&found[0]).into_iter().zip(values(&expected[0])).map(|(a, b)| (a - b).abs());
        assert!(errors.fold(0.0, f32::max) > tolerance / 50.0, "{precision} rounds nothing");
        assert_eq!(moved(&layer, &device).weight().value(), layer.weight().value());
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn transfers_larger_than_the_staging_memory_arrive_whole() -> Outcome {
    let tensors = [5 << 19, 3, 3 << 19].map(|len| random(&[len], &mut Rng::new(len as u64)));
    let moved: Vec<Tensor> = tensors.iter().map(|x| x.to_device(&gpu())).collect::<Result<_>>()?;
    assert!(moved == tensors);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn int8_and_live_streams_are_refused_and_a_states_rows_are_as_on_the_cpu() -> Outcome {
    assert_refused(gpu().with_precision(packrnn::Precision::Int8), &["int8", "only on the CPU"]);
    let rng = &mut Rng::new(1);
    let mut rnn = packrnn::Rnn::builder(packrnn::Cell::Lstm, 3, 4).build(rng)?;
    packrnn::Module::set_device(&mut rnn, &gpu())?;
    assert_refused(packrnn::serve::Streams::new(&rnn), &["CPU"]);
    let on_cpu = rnn.zero_state(3)?.try_map(|part| anyhow::Ok(random(part.shape(), rng)))?;
    let mut states = [on_cpu.try_map(|part| part.to_device(&gpu()))?, on_cpu];
    for state in &mut states {
        state.assign(&[0], &state.select(&[2])?)?;
        state.reset(&[1])?;
    }
    assert_eq!(states[0], states[1]);
    Ok(())
}
