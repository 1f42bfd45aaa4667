//! Norms, clipping, optimisers and averaging, and parameters that move.

use packrnn::train::WeightAverage;
use packrnn::{
    Device, Embedding, Gradients, Linear, Loss, Module, Optimizer, Param, Result, Rng, Tape,
    Tensor, Var,
};

use super::support::*;
use crate::support::*;

#[derive(Clone)]
struct Model {
    table: Embedding,
    factors: Param,
}
packrnn::impl_module!(Model { table, factors });

/// Everything that three clipped steps leave. The table's gradient is by row, and the other dense.
fn train(
    device: &Device,
    mut optimizer: Optimizer,
    [rows, cols]: [usize; 2],
) -> Result<Vec<Tensor>> {
    let rng = &mut Rng::new(1);
    let table = Embedding::builder(rows + 1, cols).build(rng)?;
    let mut model = moved(&Model { table, factors: Param::uniform(&[cols], 1.0, rng)? }, device);
    let (mut average, mut norms) = (WeightAverage::new(), Vec::new());
    for _ in 0..3 {
        let tape = Tape::recording();
        let y = tape.mul(&tape.embed(&model.table, &ids(rows, rows + 1, rng))?, &model.factors)?;
        let loss = tape.squared_error(&y, &9.0, Loss::Sum)?;
        let mut gradients = tape.backward(&loss)?;
        norms.push(gradients.clip_norm(2.0)?);
        optimizer.step(&mut model, &gradients)?;
        average.update(&model)?;
    }
    let all = [model.weights(), optimizer.state(), average.weights().clone()];
    Ok(all
        .iter()
        .flat_map(|named| named.iter().map(|(_, x)| x.clone()))
        .chain([list(norms)])
        .collect())
}

#[test]
#[ignore = "needs a GPU"]
fn every_optimiser_with_clipping_and_averaging() -> Outcome {
    // With such an epsilon, a gradient that is nearly zero cannot decide the sign of a whole step.
    let optimizers = [
        Optimizer::sgd(0.3),
        Optimizer::sgd(0.3).weight_decay(0.1),
        Optimizer::sgd(0.3).momentum(0.8),
        Optimizer::sgd(0.3).momentum(0.8).nesterov(true).weight_decay(0.1),
        Optimizer::adam(0.1).epsilon(1e-3).weight_decay(0.1),
        Optimizer::adamw(0.1).epsilon(1e-3).weight_decay(0.3),
        Optimizer::lazy_adam(0.1).epsilon(1e-3).betas(0.7, 0.9),
        Optimizer::rmsprop(0.1).epsilon(1e-2).weight_decay(0.1),
        Optimizer::rmsprop(0.1).epsilon(1e-2).alpha(0.8).momentum(0.5),
        Optimizer::centered_rmsprop(0.1).epsilon(1e-2),
        Optimizer::centered_rmsprop(0.1).epsilon(1e-2).alpha(0.8).momentum(0.5),
    ];
    for size in layer_sizes() {
        for optimizer in &optimizers {
            let [found, expected] =
                [gpu(), Device::cpu()].map(|on| train(&on, optimizer.clone(), size));
            assert_alike(TOLERANCE, (size, optimizer), &found?, &expected?);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_norm_takes_many_gradients_in_any_order_and_does_not_overflow() -> Outcome {
    let rng = &mut Rng::new(1);
    let mut tensors: Vec<_> = (0..70).map(|index| random(&[index * index * 2], rng)).collect();
    let norm = |tensors: &[Tensor], device: &Device| {
        let mut gradients = Gradients::new();
        for tensor in tensors {
            gradients.add(&Param::new(tensor.clone()), tensor.to_device(device)?)?;
        }
        gradients.norm()
    };
    let found = norm(&tensors, &gpu())?;
    assert_close("norm", &found.into(), &norm(&tensors, &Device::cpu())?.into());
    rng.shuffle(&mut tensors);
    assert_eq!(norm(&tensors, &gpu())?, found);
    assert_close("large", &norm(&[list([3e30, 4e30])], &gpu())?.into(), &5e30.into());
    assert!(norm(&[list([1.0]), list([f32::NAN]), list([2.0])], &gpu())?.is_nan());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_parameter_that_is_changed_on_the_host_goes_back_and_its_copies_keep_their_values() -> Outcome {
    let rng = &mut Rng::new(1);
    let (mut on_cpu, x) = (Linear::new(3, 2, rng)?, random(&[4, 3], rng));
    let mut on_gpu = moved(&on_cpu, &gpu());
    let (earlier, expected) = (on_gpu.clone(), on_cpu.forward(&x)?);
    for layer in [&mut on_cpu, &mut on_gpu] {
        layer.forward(&x)?;
        layer.params_mut()[0].1.values_mut()?[1] = 5.0;
        let mut gradients = Gradients::new();
        gradients.add(layer.bias().unwrap(), list([1.0, 2.0]))?;
        Optimizer::sgd(1.0).step(layer, &gradients)?;
    }
    assert_close("changed", &on_gpu.forward(&x)?, &on_cpu.forward(&x)?);
    assert_close("the copy", &earlier.forward(&x)?, &expected);
    assert_eq!(moved(&on_gpu, &Device::cpu()).forward(&x.to_device(&gpu())?)?, on_cpu.forward(&x)?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_model_may_be_partly_on_the_gpu_and_be_used_from_many_threads() -> Outcome {
    let rng = &mut Rng::new(1);
    let layers = vec![Linear::new(3, 4, rng)?, Linear::new(4, 4, rng)?, Linear::new(4, 2, rng)?];
    let x = random(&[5, 3], rng);
    let trained = |mut layers: Vec<Linear>| {
        let tape = Tape::recording();
        let y = layers
            .iter()
            .try_fold(Var::from(x.clone()), |x, layer| tape.tanh(&tape.linear(layer, &x)?))?;
        let loss = tape.loss(&y, Loss::Sum)?;
        let mut gradients = tape.backward(&loss)?;
        gradients.clip_norm(0.5)?;
        Optimizer::adam(0.1).step(&mut layers, &gradients).map(|()| layers.weights())
    };
    let (mut mixed, expected) = (layers.clone(), trained(layers)?);
    mixed[1].set_device(&gpu())?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope
                .spawn(|| assert_weights_within(1e-5, &trained(mixed.clone()).unwrap(), &expected));
        }
    });
    Ok(())
}
