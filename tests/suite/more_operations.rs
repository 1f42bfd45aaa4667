//! The less common operations, and those on windows, against PyTorch and at their edges.

use packrnn::autograd::expression::{exp, relu, sigmoid};
use packrnn::ndarray::{Array1, Array2, array};
use packrnn::packed::{Arrangement, Packing, Ragged};
use packrnn::{
    Conv1d, Direction, LayerNorm, Layout, Linear, Loss, Module, Offsets, PackedSequence, Param,
    Reduction, Result, Rng, Tape, Tensor, Var, Window,
};

use crate::operations::{LENGTHS, check, targets};
use crate::recurrence::random_pack;
use crate::support::*;

const INFINITY: f32 = f32::INFINITY;

#[test]
fn functions_match_pytorch() -> Outcome {
    check("functions", |name, tape, inputs| {
        let (x, wide) = (&inputs[0], &tape.mul(&inputs[0], &3.0)?);
        let axis = name.chars().last().and_then(|c| c.to_digit(10)).unwrap_or(0) as usize;
        match name.trim_end_matches(char::is_numeric) {
            "softplus" => tape.softplus(wide),
            "log_sigmoid" => tape.log_sigmoid(wide),
            "gelu" => tape.gelu(wide),
            "silu" => tape.silu(wide),
            "leaky_relu" => tape.leaky_relu(wide, 0.2),
            "neg" => tape.neg(wide),
            "amin" => tape.min(x, axis),
            "logsumexp" => tape.logsumexp(x, axis),
            "cumsum" => tape.cumsum(x, axis),
            "topk" => Ok(tape.topk(x, axis, 2)?.0),
            "chunk" => tape.chunk(x, 2).and_then(|[_, b, _, d]| tape.eval(d * b)),
            "if_else" => tape.if_else(&targets().mapv(|n| n > 1), x, &inputs[1]),
            "expression" => {
                tape.eval((1.0 - sigmoid(x)) * -&inputs[1] / 2.0 + 3.0 / exp(&inputs[1]))
            }
            other => panic!("no operation {other}"),
        }
    })
}

#[test]
fn activations_are_right_far_into_their_tails() -> Outcome {
    let (tape, x) = (Tape::inference(), array![-1e30, -60.0, -20.0, 100.0, 1e30]);
    for (found, expected) in values(tape.softplus(&x)?.value()).into_iter().zip([
        0.0,
        8.756_511e-27,
        2.061_153_7e-9,
        100.0,
        1e30,
    ]) {
        assert!((found - expected).abs() <= 1e-6 * expected, "{found}, not {expected}");
    }
    assert_eq!(
        values(tape.log_sigmoid(&array![-1e30, -100.0, 1e30])?.value()),
        [-1e30, -100.0, 0.0]
    );
    for f in [Tape::gelu, Tape::silu] {
        assert_eq!(values(f(&tape, &array![-1e30, 1e30])?.value()), [0.0, 1e30]);
    }
    Ok(())
}

fn over_time<L: Arrangement>(name: &str, tape: &Tape, inputs: &[Var]) -> Result<Var> {
    let ragged =
        |padded| tape.convert::<L>(&tape.pack_padded(padded, &LENGTHS, Layout::BatchFirst)?);
    let x = &ragged(&inputs[0])?;
    let y = match name {
        "later" => tape.shift(x, 2)?,
        "earlier" => tape.shift(x, -1)?,
        "join_in_time" => tape.join_in_time(x, &tape.trim(x, 1, 0)?)?,
        "max_pool" => tape.pool_windows(x, Window::centered(3).stride(2), Reduction::Max)?,
        "dilated_max_pool" => {
            tape.pool_windows(x, Window::causal(2).dilation(2), Reduction::Max)?
        }
        "mean_pool" => tape.pool_windows(x, Window::padded(2, 1), Reduction::Mean)?,
        _ => {
            let direction = if name == "forward" { Direction::Forward } else { Direction::Reverse };
            tape.linear_recurrence(x, &ragged(&inputs[1])?, direction, Some(&inputs[2]))?
        }
    };
    tape.pad_packed(&y, Layout::BatchFirst, 0.0)
}

#[test]
fn operations_over_time_match_pytorch_packed_or_catted() -> Outcome {
    check("over_time", over_time::<Packing>)?;
    check("over_time", over_time::<Offsets>)
}

/// The layer that a fixture's name stands for, and its count of inputs.
pub fn convolution(name: &str) -> Result<(Conv1d, usize)> {
    let (edges, numbers) = name.split_once('_').unwrap();
    let numbers = Vec::from_iter(numbers.split('_').map(|number| number.parse().unwrap()));
    let [inputs, outputs, size, stride, dilation, groups] = numbers[..] else { panic!("{name}") };
    let window = match edges {
        "centered" => Window::centered(size),
        "causal" => Window::causal(size),
        _ => Window::padded(size, 1),
    };
    let window = window.stride(stride).dilation(dilation);
    Ok((Conv1d::grouped(inputs, outputs, window, groups, &mut Rng::new(1))?, inputs))
}

#[test]
fn convolutions_match_pytorch_on_each_sequence_alone() -> Outcome {
    for (name, case) in cases("convolutions") {
        let (mut layer, tape) = (convolution(&name)?.0, Tape::recording());
        layer.load_weights(&named([("weight", get(&case, "x1")), ("bias", get(&case, "x2"))]))?;
        let padded = tape.input(&get(&case, "x0"));
        let x = tape.pack_padded(&padded, &LENGTHS, Layout::BatchFirst)?;
        let y = tape.pad_packed(&tape.conv1d(&layer, &x)?, Layout::BatchFirst, 0.0)?;
        assert_close(&name, y.value(), &get(&case, "y"));
        let catted = layer.forward(&x.value().convert::<Offsets>()?)?;
        assert_eq!(&packrnn::pad_packed(&catted, Layout::BatchFirst, 0.0)?, y.value());

        let loss = tape.loss(&tape.mul(&y, &get(&case, "dy"))?, Loss::Sum)?;
        let gradients = tape.backward(&loss)?;
        assert_close(&name, gradients.input(&padded)?, &get(&case, "dx0"));
        assert_close(&name, &gradients.get(layer.weight())?.unwrap(), &get(&case, "dx1"));
        assert_close(&name, &gradients.get(layer.bias().unwrap())?.unwrap(), &get(&case, "dx2"));
    }
    Ok(())
}

#[test]
fn a_window_gives_no_steps_where_none_fits_and_bad_ones_are_refused() -> Outcome {
    let rng = &mut Rng::new(1);
    for groups in [1, 2, 4] {
        let layer = Conv1d::grouped(4, 4, Window::padded(3, 0), groups, rng)?;
        for (lengths, expected) in
            [(&[2, 0, 5, 3][..], &[0, 0, 3, 1][..]), (&[1, 2], &[0, 0]), (&[], &[])]
        {
            let tape = Tape::recording();
            let x = tape.input(&random_pack(lengths, 4, rng));
            let y = tape.conv1d(&layer, &x)?;
            assert_eq!(y.lengths(), expected);
            let (loss, tokens) = (tape.loss(&y, Loss::Sum)?, y.tokens());
            let gradients = tape.backward(&loss)?;
            for d in [gradients.input(x.data())?, &gradients.get(layer.weight())?.unwrap()] {
                assert!(values(d).iter().all(|&d| d == 0.0 || tokens > 0 && d.is_finite()));
            }
        }
    }
    let x = random_pack(&[3], 4, rng);
    assert_refused(x.pool_windows(Window::causal(0), Reduction::Max), &["size", "0"]);
    assert_refused(x.pool_windows(Window::causal(2).stride(0), Reduction::Max), &["stride"]);
    assert_refused(x.pool_windows(Window::padded(2, usize::MAX), Reduction::Max), &["padding"]);
    assert_refused(Conv1d::new(1, 1, Window::centered(1 << 20).dilation(1 << 20), rng), &["reach"]);
    for groups in [0, 3] {
        assert_refused(
            Conv1d::grouped(4, 6, Window::causal(2), groups, rng),
            &["groups", "4 and 6"],
        );
    }
    assert_refused(Conv1d::new(3, 1, Window::causal(2), rng)?.forward(&x), &["[3, 3]", "[3, 4]"]);
    Ok(())
}

#[test]
fn a_convolution_that_keeps_the_lengths_keeps_the_order_of_equal_ones() -> Outcome {
    let rng = &mut Rng::new(1);
    let x = PackedSequence::new(random(&[4, 2], rng), Packing::new(&[2, 2], Some(&[1, 0]))?)?;
    let y = Conv1d::new(2, 2, Window::centered(3), rng)?.forward(&x)?;
    assert_eq!(y.arrangement(), x.arrangement());
    Ok(())
}

#[test]
fn ids_shift_and_join_in_time() -> Outcome {
    let x = PackedSequence::from_slices([vec![1, 2], vec![], vec![3, 4, 5]])?;
    assert_eq!(x.shift(1)?, Ragged::from_slices([vec![0, 1], vec![], vec![0, 3, 4]])?);
    for far in [isize::MIN, isize::MAX] {
        assert_eq!(x.shift(far)?.data(), Array1::<i32>::zeros(5));
    }
    let joined = x.join_in_time(&Ragged::from_slices([vec![6, 7], vec![8], vec![]])?)?;
    assert_eq!(joined, Ragged::from_slices([vec![1, 2, 6, 7], vec![8], vec![3, 4, 5]])?);
    assert_refused(x.join_in_time(&x.select(&[0])?), &["3 sequences", "1"]);
    Ok(())
}

#[test]
fn topk_breaks_ties_by_place_and_chunks_are_equal() -> Outcome {
    let tape = Tape::inference();
    let (best, places) = tape.topk(&array![[-INFINITY, 2.0, -INFINITY, 2.0, 5.0]], 1, 4)?;
    assert_eq!(values(best.value()), [5.0, 2.0, 2.0, -INFINITY]);
    assert_eq!(places, array![[4, 1, 3, 0]].into_dyn());
    assert_eq!(tape.topk(&Tensor::zeros(&[2, 0])?, 1, 0)?.0.shape(), [2, 0]);
    assert_refused(tape.topk(&array![1.0], 0, 2), &["at most", "1", "2"]);
    assert_refused(tape.topk(&array![1.0, f32::NAN], 0, 1), &["NaN"]);
    assert_refused(tape.chunk::<2, _>(&array![1.0, 2.0, 3.0], 0), &["2 equal parts", "[3]"]);
    Ok(())
}

#[test]
fn if_else_never_reads_the_other_side_and_keeps_packs_apart() -> Outcome {
    let tape = Tape::recording();
    let x = tape.input(&PackedSequence::from_slices([vec![f32::NAN], vec![1.0, 2.0]])?);
    let condition = PackedSequence::from_slices([vec![false], vec![true, false]])?;
    assert_refused(tape.if_else(condition.data(), &x, &9.0), &["ragged", "plain [3]"]);
    assert_refused(tape.if_else(&condition.select(&[1, 0])?, &x, &9.0), &["lengths"]);
    assert_refused(tape.if_else(&condition, &0.0, &9.0), &["ragged condition"]);
    let y = tape.if_else(&condition, &x, &9.0)?;
    assert_eq!(values(y.data().value()), [1.0, 9.0, 9.0]);
    let loss = tape.loss(&y, Loss::Sum)?;
    assert_eq!(values(tape.backward(&loss)?.input(x.data())?), [1.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn an_expression_checks_as_the_methods_do_and_may_be_long() -> Outcome {
    let (tape, gain) = (Tape::recording(), Param::new(array![2.0]));
    let x = tape.input(&PackedSequence::from_slices([vec![1.0], vec![2.0, 3.0]])?);
    let y: PackedSequence<Var> = tape.eval(&gain * &x - 1.0)?;
    assert_eq!(values(y.data().value()), [3.0, 1.0, 5.0]);
    assert_refused(tape.eval(&x * 2.0 + &tape.select(&x, &[1, 0])?), &["add", "lengths [2, 1]"]);
    assert_refused(tape.eval(&x / &array![1.0, 2.0, 3.0]), &["div", "plain [3]"]);
    assert_refused(Tape::recording().eval(-&x), &["another tape"]);
    let long = (0..50_000).fold(&gain * 0.0, |sum, _| sum + &gain);
    assert_eq!(tape.eval(long)?.item()?, 100_000.0);
    Ok(())
}

#[test]
fn per_token_losses_are_weighted_by_a_pack_of_their_own_arrangement() -> Outcome {
    let (tape, rng) = (Tape::inference(), &mut Rng::new(1));
    let (x, layer) = (random_pack(&[1, 2], 2, rng), Linear::new(2, 2, rng)?);
    let (tags, weights) = (
        PackedSequence::from_slices([vec![0], vec![1, 1]])?,
        PackedSequence::from_slices([vec![2.0], vec![0.0, 3.0]])?,
    );
    for losses in [
        tape.cross_entropy(&x, &tags, Loss::PerToken)?,
        tape.linear_cross_entropy(&layer, &x, &tags, Loss::PerToken)?,
        tape.huber(&tape.sum(&x, 1)?, &weights, 1.0, Loss::PerToken)?,
    ] {
        let [_, first, last] = values(losses.value())[..] else { panic!() };
        let weighted = tape.loss(&tape.mul(&losses, &weights)?, Loss::PerSequence)?;
        assert_eq!(values(weighted.value()), [2.0 * first, 3.0 * last]);
        let kept = tape.if_else(&tags.map(|tags| tags.mapv(|tag| tag > 0))?, &losses, &0.0)?;
        let weighted =
            tape.loss(&tape.eval(relu(kept + &losses) * &weights)?, Loss::PerSequence)?;
        assert_close("", weighted.value(), &list([2.0 * first, 6.0 * last]));
        assert_refused(
            tape.mul(&losses, &weights.select(&[1, 0])?),
            &["lengths [1, 2]", "lengths [2, 1]"],
        );
        assert_refused(tape.mul(&losses, &tape.unsqueeze(&weights, 1)?), &["[3] and [3, 1]"]);
    }
    Ok(())
}

#[test]
fn categorical_draws_follow_the_softmax() -> Outcome {
    let (rng, chances) = (&mut Rng::new(1), [0.1f32, 0.0, 0.6, 0.3]);
    let logits = Array2::from_shape_fn((20_000, 4), |(_, class)| chances[class].ln() + 500.0);
    let draws = Tensor::from(logits).sample_categorical(rng)?;
    for (class, chance) in chances.into_iter().enumerate() {
        let share = draws.iter().filter(|&&drawn| drawn == class).count() as f32 / 20_000.0;
        assert!((share - chance).abs() <= 0.01f32.min(chance), "{class}: {share}");
    }
    for bad in [[0.0, f32::NAN], [0.0, INFINITY], [-INFINITY; 2]] {
        let logits = Tensor::from(array![[0.0, 0.0], bad]);
        assert_refused(logits.sample_categorical(rng), &["line 1"]);
    }
    assert_refused(Tensor::zeros(&[2, 0])?.sample_categorical(rng), &["[.., classes]"]);
    Ok(())
}

#[test]
fn layer_norm_runs_without_a_tape_and_trains_its_parameters() -> Outcome {
    let rng = &mut Rng::new(1);
    let (mut layer, x, target) =
        (LayerNorm::new(11)?, random_pack(&[2, 3], 11, rng), random_pack(&[2, 3], 11, rng));
    layer.load_weights(&named([("weight", random(&[11], rng)), ("bias", random(&[11], rng))]))?;
    assert_eq!(layer.forward(&x)?, Tape::recording().layer_norm(&layer, &x)?.value());
    assert_refused(layer.forward(&PackedSequence::from_slices([[0.0; 11]])?), &["[N, .., 11]"]);
    packrnn::autograd::GradientCheck::new().run(&mut layer, |tape, layer| {
        tape.squared_error(&tape.layer_norm(layer, &x)?, &target, Loss::Mean)
    })?;
    Ok(())
}

#[test]
fn a_tensor_comes_from_a_vector_and_prints() -> Outcome {
    let tensor = Tensor::from_vec(vec![1.0, 2.5, 3.0, 4.0], &[2, 2])?;
    assert_eq!(format!("{tensor:.1}"), "[[1.0, 2.5],\n [3.0, 4.0]]");
    assert_refused(Tensor::from_vec(vec![1.0], &[2, 2]), &["4 values", "1"]);
    Ok(())
}
