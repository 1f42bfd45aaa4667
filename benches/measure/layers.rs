//! One recurrent network on one batch.

use anyhow::{Result, bail, ensure};
use packrnn::ndarray::Array2;
use packrnn::packed::{Arrangement, Packing};
use packrnn::{Cell, Device, Gradients, Module, PackedSequence, Rng, Rnn, Tensor};
use serde::Deserialize;

use crate::{random, time};

#[derive(Deserialize)]
pub struct Layer {
    cell: Cell,
    inputs: usize,
    hidden: usize,
    layers: usize,
    bidirectional: bool,
    lengths: Vec<usize>,
    train: bool,
    option: Option<String>,
}

impl Layer {
    fn build(&self, device: &Device) -> Result<(Rnn, PackedSequence<Tensor>)> {
        let config = Rnn::builder(self.cell, self.inputs, self.hidden)
            .num_layers(self.layers)
            .bidirectional(self.bidirectional);
        let config = match self.option.as_deref() {
            None => config,
            Some("dropout") => config.dropout(0.3),
            Some("locked_dropout") => config.locked_dropout(0.3, 0.3, 0.3),
            Some("weight_dropout") => config.weight_dropout(0.3),
            Some("state_dropout") => config.state_dropout(0.3),
            Some("zoneout") => config.zoneout(0.1, 0.1),
            Some("projection") => config.proj_size(self.hidden / 2),
            Some("unbiased") => config.bias(false),
            Some(other) => bail!("no option {other}"),
        };
        let (mut rnn, x) = (
            config.build(&mut Rng::new(1))?,
            random(&[self.lengths.iter().sum(), self.inputs], &mut Rng::new(2)),
        );
        rnn.to_device(device);
        Ok((rnn, PackedSequence::new(x, Packing::from_lengths(&self.lengths)?)?.to_device(device)?))
    }

    /// On the CPU a training pass starts with changed weights, as after an optimiser's step.
    pub fn seconds(&self, device: &Device) -> Result<f64> {
        let ((mut rnn, x), mut rng) = (self.build(device)?, Rng::new(3));
        let d_output =
            random(&[x.tokens(), rnn.config().output_size()], &mut rng).to_device(device)?;
        let on_cpu = device.to_string() == "cpu";
        time(|| {
            if !self.train {
                return rnn.forward(&x, None).and_then(|_| device.synchronize());
            }
            for (_, param) in rnn.params_mut().into_iter().filter(|_| on_cpu) {
                param.values_mut()?;
            }
            rnn.forward_train(&x, None, Some(&mut rng))?.record.backward(
                Some(&d_output),
                None,
                &mut Gradients::new(),
            )?;
            device.synchronize()
        })
    }

    /// The outputs, the final state and every gradient, from a random state.
    fn everything(&self, device: &Device) -> Result<Vec<Tensor>> {
        let ((rnn, x), rng, mut gradients) =
            (self.build(device)?, &mut Rng::new(3), Gradients::new());
        let initial = rnn
            .zero_state(self.lengths.len())?
            .try_map(|part| anyhow::Ok(random(part.shape(), rng)))?;
        let pass = rnn.forward_train(&x, Some(&initial), Some(&mut Rng::new(4)))?;
        let y = pass.output.output().data();
        let inputs =
            pass.record.backward(Some(&random(y.shape(), rng)), Some(&initial), &mut gradients)?;
        let mut all = vec![rnn.forward(&x, None)?.output().data().clone(), y.clone(), inputs.input];
        for state in [pass.output.state(), &inputs.initial_state] {
            all.extend(state.hidden().iter().chain(state.cell()).cloned());
        }
        for (_, param) in rnn.params() {
            all.extend(gradients.get(param)?);
        }
        Ok(all)
    }

    /// The largest difference from the CPU, relative to its tensor's largest element.
    pub fn worst_error(&self, device: &Device) -> Result<f64> {
        if self.option.as_deref() == Some("dropout") {
            return dropout_error(device);
        }
        let errors = self
            .everything(device)?
            .into_iter()
            .zip(self.everything(&Device::cpu())?)
            .map(|(a, b)| relative_error(&a, &b));
        errors.into_iter().try_fold(0.0, |worst, error| Ok(error?.max(worst)))
    }
}

fn relative_error(found: &Tensor, expected: &Tensor) -> Result<f64> {
    let (found, expected) = (found.values()?, expected.values()?);
    ensure!(found.iter().all(|x| x.is_finite()), "a result is not finite");
    let worst = found.iter().zip(expected).fold(0f32, |worst, (a, b)| worst.max((a - b).abs()));
    Ok((worst / expected.iter().fold(1e-3f32, |largest, x| largest.max(x.abs()))).into())
}

/// cuDNN's masks are its own, so two layers that only pass their input on are made to show them.
fn dropout_error(device: &Device) -> Result<f64> {
    let mut rnn = Rnn::builder(Cell::RnnRelu, 32, 32)
        .num_layers(2)
        .bias(false)
        .dropout(0.5)
        .build(&mut Rng::new(1))?;
    for (name, param) in rnn.params_mut() {
        param.set_value(Array2::eye(32) * f32::from(name.contains("_ih")))?;
    }
    rnn.to_device(device);
    let (x, rng) = (
        PackedSequence::new(
            Tensor::from(Array2::ones((200, 32))),
            Packing::from_lengths(&[80, 120])?,
        )?,
        &mut Rng::new(2),
    );
    let (pass, next) =
        (rnn.forward_train(&x, None, Some(rng))?, rnn.forward_train(&x, None, Some(rng))?.output);
    let mask = pass.output.output().data();
    let dropped = mask.values()?.iter().filter(|&&y| y == 0.0).count();
    ensure!((3000..3400).contains(&dropped), "{dropped} of 6400 were dropped");
    ensure!(mask.values()?.iter().all(|&y| y == 0.0 || y == 2.0), "kept values are not doubled");
    ensure!(next.output().data() != mask, "two passes had the same mask");
    ensure!(rnn.forward(&x, None)?.output() == &x, "inference drops values");
    relative_error(&pass.record.backward(Some(x.data()), None, &mut Gradients::new())?.input, mask)
}
