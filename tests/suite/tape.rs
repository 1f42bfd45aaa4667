//! The tape's rules and its errors.

use packrnn::autograd::GradientCheck;
use packrnn::ndarray::{Array2, Array3, array};
use packrnn::packed::RowMap;
use packrnn::{
    Cell, Gradients, Layout, Linear, LinearRef, Loss, Module, Optimizer, PackedSequence, Packing,
    Param, Reduction, Rng, Rnn, Tape, Tensor, pack_padded,
};

use crate::support::*;

#[test]
fn mismatches_name_the_operation_and_both_sides() -> Outcome {
    let tape = Tape::recording();
    let a = Tensor::zeros(&[2, 3])?;
    let b = Tensor::zeros(&[4, 5])?;
    assert_refused(tape.add(&a, &b), &["add", "[2, 3]", "[4, 5]"]);
    assert_refused(tape.matmul(&a, &b), &["matmul", "[2, 3]", "[4, 5]"]);
    assert_refused(tape.concatenate([&a, &b], 0), &["concatenate", "3]", "[4, 5]"]);
    assert_refused(tape.stack([&a, &b], 0), &["stack", "[2, 3]", "[4, 5]"]);
    assert_refused(tape.stack([&a], 3), &["stack", "axis 3"]);
    assert_refused(tape.reshape(&a, &[7]), &["reshape", "[2, 3]", "[7]"]);
    assert_refused(tape.reshape(&a, &[usize::MAX, 2]), &["reshape", "at most"]);
    assert_refused(tape.slice(&a, 1, 2..=3), &["slice", "[2, 3]", "2..4"]);
    assert_refused(tape.softmax(&a, 2), &["softmax", "[2, 3]", "axis 2"]);
    assert_refused(
        tape.gather(&a, 1, &array![[3], [0]]),
        &["gather", "0..3", "3 at position [0, 0]"],
    );
    assert_refused(
        tape.cross_entropy(&a, &[0, 1, 2], Loss::Mean),
        &["cross_entropy", "[2, 3]", "[3]"],
    );
    assert_refused(
        tape.squared_error(&Tensor::zeros(&[2, 1])?, &Tensor::zeros(&[2])?, Loss::Mean),
        &["squared_error", "[2, 1]", "[2]"],
    );
    assert_refused(tape.dropout(&a, f32::NAN), &["dropout", "NaN"]);
    assert_refused(tape.backward(&a.into()), &["backward", "scalar", "[2, 3]"]);
    Ok(())
}

#[test]
fn a_value_from_another_tape_is_refused_until_detached() -> Outcome {
    let (first, second) = (Tape::recording(), Tape::recording());
    let x = first.input(&array![1.0]);
    assert_refused(second.tanh(&x), &["tanh", "another tape"]);
    let y = second.tanh(&x.detach())?;
    assert_refused(first.backward(&y), &["backward", "another tape"]);
    assert_refused(second.backward(&y)?.input(&x), &["input"]);
    assert_refused(Tape::inference().backward(&y.detach()), &["records"]);
    Ok(())
}

#[test]
fn operations_keep_a_packing_and_guard_its_token_axis() -> Outcome {
    let pack = pack_padded(&Array3::<f32>::ones((2, 3, 2)), &[1, 3], Layout::BatchFirst)?;
    let other = pack_padded(&Array3::<f32>::ones((2, 3, 2)), &[3, 1], Layout::BatchFirst)?;
    let tape = Tape::recording();
    let y = tape.mul(&array![2.0, 3.0], &pack)?;
    assert_eq!(
        tape.sum(&y, 1)?.value(),
        PackedSequence::new(list([5.0; 4]), pack.arrangement().clone())?
    );
    assert_eq!(values(tape.loss(&y, Loss::PerSequence)?.value()), [5.0, 15.0]);
    assert_refused(tape.add(&pack, &other), &["add", "[1, 3]", "[3, 1]"]);
    assert_refused(tape.sum(&pack, 0), &["sum", "tokens"]);
    assert_refused(tape.add(&pack, &Array3::<f32>::ones((5, 1, 1))), &["add", "axis 0"]);
    assert_refused(tape.time_step(&pack, 3), &["time_step", "below 3"]);
    Ok(())
}

#[test]
fn a_loss_over_no_tokens_is_zero_with_zero_gradients() -> Outcome {
    let (layer, tape) = (Linear::new(3, 4, &mut Rng::new(1))?, Tape::recording());
    let loss = tape.linear_cross_entropy(
        &layer,
        &Array2::<f32>::zeros((0, 3)),
        &Vec::<u32>::new(),
        Loss::Mean,
    )?;
    assert_eq!(loss.item()?, 0.0);
    assert_eq!(tape.backward(&loss)?.get(layer.weight())?, Some(Tensor::zeros(&[4, 3])?));
    Ok(())
}

#[test]
fn the_fused_loss_equals_the_plain_one_over_several_blocks() -> Outcome {
    let rng = &mut Rng::new(1);
    let (layer, x) = (Linear::new(5, 9001, rng)?, random(&[500, 5], rng));
    let targets: Vec<_> = (0..500).map(|_| rng.below(9001)).collect();
    let run = |fused: bool| -> Outcome<_> {
        let tape = Tape::recording();
        let x = tape.input(&x);
        let logits = tape.linear(&layer, &x)?;
        let loss = if fused {
            tape.linear_cross_entropy(&layer, &x, &targets, Loss::Sum)
        } else {
            tape.cross_entropy(&logits, &targets, Loss::Sum)
        }?;
        let loss = tape.mul(&loss, &3.0)?;
        let gradients = tape.backward(&loss)?;
        let of = |param| gradients.get(param).map(Option::unwrap);
        Ok([
            loss.value().clone(),
            gradients.input(&x)?.clone(),
            of(layer.weight())?,
            of(layer.bias().unwrap())?,
        ])
    };
    run(true)?
        .iter()
        .zip(&run(false)?)
        .for_each(|(fused, plain)| assert_close("fused", fused, plain));
    Ok(())
}

struct Pair {
    used: Linear,
    forgotten: Linear,
    frozen: Param,
}
packrnn::impl_module!(Pair { used, forgotten, frozen });

#[test]
fn parameters_without_a_gradient_are_listed_unless_frozen() -> Outcome {
    let rng = &mut Rng::new(1);
    let mut model = Pair {
        used: Linear::new(2, 1, rng)?,
        forgotten: Linear::new(2, 1, rng)?,
        frozen: Param::new(array![1.0, 2.0]),
    };
    model.frozen.set_frozen(true);
    let tape = Tape::recording();
    tape.linear(&model.forgotten, &model.frozen)?;
    let loss = tape.linear(&model.used, &model.frozen)?;
    let gradients = tape.backward(&loss)?;
    assert_eq!(gradients.missing(&model), ["forgotten.weight", "forgotten.bias"]);
    assert_eq!(gradients.get(&model.frozen)?, None);
    assert_eq!(gradients.get(&model.used.weight().clone())?, None);
    Ok(())
}

#[test]
fn the_gradient_check_catches_a_wrong_backward_pass() {
    let check = |slope: f32, count: usize| {
        GradientCheck::new().run(&mut Param::new(array![0.5]), |tape, x| {
            tape.custom([&x.into()], x.value().view()?.mapv(|x| 3.0 * x), move |d| {
                Ok(vec![d.view()?.mapv(|d| slope * d).into(); count])
            })
        })
    };
    assert!(check(3.0, 1).is_ok());
    assert_refused(check(2.0, 1), &["element 0", "finite differences", "found 2"]);
    assert_refused(check(3.0, 2), &["custom", "1 gradients", "2"]);
}

#[test]
fn a_tape_outlives_a_change_of_weights_and_crosses_threads() -> Outcome {
    let mut rnn = Rnn::builder(Cell::Gru, 2, 3).build(&mut Rng::new(1))?;
    let record = |rnn: &Rnn| -> Outcome<_> {
        let tape = Tape::recording();
        let x = tape.input(&Array3::<f32>::ones((2, 1, 2)));
        let last = tape.rnn_padded(rnn, &x, &[2], Layout::TimeMajor, None)?.last().clone();
        let loss = tape.loss(&last, Loss::Sum)?;
        Ok(move || tape.backward(&loss).unwrap().input(&x).unwrap().clone())
    };
    let (expected, later) = (record(&rnn)?(), record(&rnn)?);
    for (_, param) in rnn.params_mut() {
        param.values_mut()?.fill(0.0);
    }
    assert_eq!(std::thread::spawn(later).join().unwrap(), expected);
    assert_eq!(values(&record(&rnn)?()), [0.0; 4]);
    Ok(())
}

#[test]
fn a_row_for_each_sequence_cannot_pass_for_a_row_for_each_token() -> Outcome {
    let tape = Tape::inference();
    let pack = crate::recurrence::random_pack(&[0, 1, 2], 2, &mut Rng::new(1));
    let rows = Tensor::zeros(&[3, 2])?;
    assert_refused(tape.add(&pack, &rows), &["add", "repeat", "[3, 2]"]);
    assert_refused(tape.mul(&rows, &pack), &["mul", "repeat"]);
    assert_eq!(tape.add(&pack, &tape.repeat(&rows, pack.arrangement())?)?.value(), pack);
    assert_eq!(tape.add(&pack, &Tensor::zeros(&[1, 2])?)?.value(), pack);
    Ok(())
}

#[test]
fn edges_of_extremes_norms_and_indices() -> Outcome {
    let tape = Tape::recording();
    let x = Tensor::from(array![[1.0, 3.0, 3.0], [2.0, f32::NAN, 9.0]]);
    assert_eq!(x.argmax(1)?.as_slice(), Some(&[1, 1][..]));
    assert_eq!(x.argmax(0)?.as_slice(), Some(&[1, 1, 1][..]));
    assert_refused(x.argmax(2), &["argmax", "axis 2"]);
    assert_refused(Tensor::zeros(&[2, 0])?.argmax(1), &["argmax", "empty"]);
    for y in [tape.maximum(&x, &0.0)?, tape.minimum(&0.0, &x)?, tape.clamp(&x, 0.0, 1.0)?] {
        assert!(values(y.value())[4].is_nan());
    }
    assert_refused(tape.clamp(&x, 1.0, f32::NAN), &["clamp", "NaN"]);
    assert_refused(tape.index(&x, 1, 3), &["3..4", "[2, 3]"]);
    assert_refused(tape.unsqueeze(&x, 3), &["unsqueeze", "axis 3"]);
    assert_refused(tape.huber(&x, &x, 0.0, Loss::Sum), &["delta"]);
    let zeros = tape.input(&Tensor::zeros(&[3])?);
    let cosine = tape.cosine_similarity(&zeros, &array![0.0, 0.0, 1.0], 0)?;
    assert_eq!(cosine.item()?, 0.0);
    assert_eq!(values(tape.backward(&cosine)?.input(&zeros)?), [0.0, 0.0, 1e8]);
    Ok(())
}

#[test]
fn records_without_a_tape_give_the_tapes_gradients() -> Outcome {
    let rng = &mut Rng::new(1);
    let (layer, padded, lengths) = (Linear::new(2, 4, rng)?, random(&[3, 2, 2], rng), [2, 3]);
    let words = PackedSequence::from_slices([&[0, 0][..], &[0, -1, 1]])?;
    let targets = PackedSequence::from_slices([&[3][..], &[0, 2]])?;

    let tape = Tape::recording();
    let x = tape.input(&padded);
    let pack = tape.pack_padded(&x, &lengths, Layout::TimeMajor)?;
    let pooled = tape.pool_words(&pack, &words, Reduction::Mean)?;
    let loss = tape.linear_cross_entropy(&layer, &pooled, &targets, Loss::Mean)?;
    let expected = tape.backward(&loss)?;

    let unpad = RowMap::<Packing>::unpad(padded.shape(), &lengths, Layout::TimeMajor)?;
    let pooled = unpad.forward(&padded)?.pool_words_train(&words, Reduction::Mean)?;
    let scored =
        LinearRef::from(&layer).cross_entropy_train(&pooled.output, &targets, Loss::Mean)?;
    let mut gradients = Gradients::new();
    let d_pooled = scored.record.backward(&1.0.into(), &mut gradients)?;
    assert_eq!(&scored.output, loss.value());
    assert_eq!(&unpad.backward(&pooled.record.backward(&d_pooled)?)?, expected.input(&x)?);
    assert_eq!(gradients.get(layer.weight())?, expected.get(layer.weight())?);
    Ok(())
}

#[test]
fn a_step_refuses_the_gradients_of_a_clone() -> Outcome {
    let (mut weight, tape) = (Param::new(array![1.0]), Tape::recording());
    let loss = tape.loss(&weight, Loss::Sum)?;
    let (gradients, mut optimizer) = (tape.backward(&loss)?, Optimizer::sgd(1.0));
    assert_refused(optimizer.step(&mut weight.clone(), &gradients), &["this model's"]);
    optimizer.step(&mut weight, &gradients)?;
    assert_eq!(weight.value().item()?, 0.0);
    Ok(())
}
