//! burn, on its CPU backend Flex.

use burn::nn::{BiGruConfig, BiLstmConfig, GruConfig, LstmConfig};
use burn::tensor::{Device, Distribution, Tensor};

use crate::{Job, clock::time};

/// From `[B, T, I]` to `[B, T, D·H]`.
type Layer = Box<dyn Fn(Tensor<3>) -> Tensor<3>>;

fn layer(job: &Job, inputs: usize, device: &Device) -> Layer {
    match (job.cell.as_str(), job.bidirectional) {
        ("lstm", false) => {
            let lstm = LstmConfig::new(inputs, job.hidden, true).init(device);
            Box::new(move |x| lstm.forward(x, None).0)
        }
        ("lstm", true) => {
            let lstm = BiLstmConfig::new(inputs, job.hidden, true).init(device);
            Box::new(move |x| lstm.forward(x, None).0)
        }
        (_, false) => {
            let gru = GruConfig::new(inputs, job.hidden, true).init(device);
            Box::new(move |x| gru.forward(x, None))
        }
        (_, true) => {
            let gru = BiGruConfig::new(inputs, job.hidden, true).init(device);
            Box::new(move |x| gru.forward(x, None).0)
        }
    }
}

pub fn seconds(job: &Job) -> anyhow::Result<f64> {
    let device = if job.train { Device::flex().autodiff() } else { Device::flex() };
    let layers: Vec<_> =
        (0..job.layers).map(|index| layer(job, job.inputs_of(index), &device)).collect();
    let input = |&[steps, batch]: &[usize; 2]| {
        Tensor::<3>::random([batch, steps, job.inputs], Distribution::Default, &device)
    };
    let batches: Vec<_> = job.batches.iter().map(input).collect();
    time(|| {
        for input in &batches {
            let input = if job.train { input.clone().require_grad() } else { input.clone() };
            let output = layers.iter().fold(input, |x, layer| layer(x));
            std::hint::black_box(job.train.then(|| output.sum().backward()));
        }
        anyhow::Ok(device.sync()?)
    })
}
