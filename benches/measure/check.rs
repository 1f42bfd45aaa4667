//! A device's results against the CPU's.

use anyhow::{Result, ensure};
use packrnn::ndarray::Array2;
use packrnn::packed::{Arrangement, Packing};
use packrnn::{Cell, Device, Gradients, Module, PackedSequence, Rng, Rnn, Tensor};

use crate::layers::Layer;
use crate::random;

impl Layer {
    /// The outputs, the final state and every gradient, from a random state.
    fn everything(&self, device: &Device) -> Result<Vec<Tensor>> {
        let (rnn, x) = self.build(device)?;
        let rng = &mut Rng::new(3);
        let mut gradients = Gradients::new();
        let initial = rnn
            .zero_state(x.lengths().len())?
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
    rnn.set_device(device)?;
    let x = PackedSequence::new(
        Tensor::from(Array2::ones((200, 32))),
        Packing::from_lengths(&[80, 120])?,
    )?;
    let rng = &mut Rng::new(2);
    let pass = rnn.forward_train(&x, None, Some(rng))?;
    let next = rnn.forward_train(&x, None, Some(rng))?.output;
    let mask = pass.output.output().data();
    let dropped = mask.values()?.iter().filter(|&&y| y == 0.0).count();
    ensure!((3000..3400).contains(&dropped), "{dropped} of 6400 were dropped");
    ensure!(mask.values()?.iter().all(|&y| y == 0.0 || y == 2.0), "kept values are not doubled");
    ensure!(next.output().data() != mask, "two passes had the same mask");
    ensure!(rnn.forward(&x, None)?.output() == &x, "inference drops values");
    relative_error(&pass.record.backward(Some(x.data()), None, &mut Gradients::new())?.input, mask)
}
