//! One recurrent network on one batch.

use anyhow::{Context, Result, bail};
use packrnn::ndarray::Array1;
use packrnn::packed::{Arrangement, Packing};
use packrnn::{Cell, Device, Gradients, Module, PackedSequence, Rng, Rnn, Tensor, binding};
use serde::Deserialize;

use crate::clock::{median, once, time};
use crate::random;

/// With the option `resets`, one token in so many has one.
const TOKENS_PER_RESET: usize = 20;

#[derive(Clone, Deserialize)]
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
        let cell = match (self.option.as_deref(), self.cell) {
            (Some("layer_norm"), Cell::Lstm) => Cell::LayerNormLstm,
            (Some("layer_norm"), _) => Cell::LayerNormGru,
            (_, cell) => cell,
        };
        let config = Rnn::builder(cell, self.inputs, self.hidden)
            .num_layers(self.layers)
            .bidirectional(self.bidirectional);
        let config = match self.option.as_deref() {
            None | Some("layer_norm" | "resets") => config,
            Some("locked_dropout") => config
                .locked_input_dropout(0.3)
                .locked_hidden_dropout(0.3)
                .locked_output_dropout(0.3),
            Some("weight_dropout") => config.weight_dropout(0.3),
            Some("state_dropout") => config.state_dropout(0.3),
            Some("zoneout") => config.zoneout(0.1).cell_zoneout(0.1),
            Some(other) => bail!("no option {other}"),
        };
        let mut rnn = config.build(&mut Rng::new(1))?;
        let x = random(&[self.lengths.iter().sum(), self.inputs], &mut Rng::new(2));
        rnn.set_device(device)?;
        Ok((rnn, PackedSequence::new(x, Packing::from_lengths(&self.lengths)?)?.to_device(device)?))
    }

    /// A call that runs one pass. On the CPU a training pass starts with changed weights, as after
    /// an optimiser's step.
    fn pass(&self, device: &Device) -> Result<impl FnMut() -> packrnn::Result<()>> {
        let (mut rnn, x) = self.build(device)?;
        let mut rng = Rng::new(3);
        let rows = if self.train { x.tokens() } else { 0 };
        let d_output = random(&[rows, rnn.config().output_size()], &mut rng).to_device(device)?;
        let on_cpu = device.to_string() == "cpu";
        let flags = Array1::from_shape_simple_fn(x.tokens(), || rng.below(TOKENS_PER_RESET) == 0);
        let resets =
            Some(x.in_packed_order(flags)?).filter(|_| self.option.as_deref() == Some("resets"));
        Ok(move || {
            if !self.train {
                binding::forward(&rnn, &x, resets.as_ref(), None, None, false)?;
                return device.synchronize();
            }
            for (_, param) in rnn.params_mut().into_iter().filter(|_| on_cpu) {
                param.values_mut()?;
            }
            let pass = binding::forward(&rnn, &x, resets.as_ref(), None, Some(&mut rng), true)?;
            pass.record.backward(Some(&d_output), None, &mut Gradients::new())?;
            device.synchronize()
        })
    }

    pub fn seconds(&self, device: &Device) -> Result<f64> {
        time(self.pass(device)?)
    }

    /// The time of a pass with the option over that of one without. The two take turns.
    pub fn cost_of_option(&self, device: &Device) -> Result<f64> {
        let plain = Self { option: None, ..self.clone() };
        let (mut with, mut without) = (self.pass(device)?, plain.pass(device)?);
        median(|| Ok(once(&mut with)? / once(&mut without)?))
    }

    /// The time of a pass in a pool of `threads` over that in the global pool. The two take turns.
    pub fn cost_of_threads(&self, threads: usize, device: &Device) -> Result<f64> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        let mut pass = self.pass(device)?;
        median(|| Ok(pool.install(|| once(&mut pass))? / once(&mut pass)?))
    }

    /// What three passes add to the resident memory at most, with their weights and inputs, but
    /// without the code that they load.
    pub fn peak_bytes(&self, device: &Device) -> Result<f64> {
        let before = resident_bytes("RssAnon:")?;
        let mut pass = self.pass(device)?;
        (0..3).try_for_each(|_| pass())?;
        Ok(resident_bytes("VmHWM:")? - resident_bytes("RssFile:")? - before)
    }

    /// The time of a backward pass from the final state alone, whose gradient vanishes on its way,
    /// over that of one that gets a new gradient at every step.
    pub fn cost_of_vanishing(&self, device: &Device) -> Result<f64> {
        let (rnn, x) = self.build(device)?;
        let rng = &mut Rng::new(3);
        let seconds = |d_output: Option<&Tensor>| {
            let pass = rnn.forward_train(&x, None, None)?;
            once(|| {
                pass.record.backward(d_output, Some(pass.output.state()), &mut Gradients::new())
            })
        };
        let d_output = random(&[x.tokens(), rnn.config().output_size()], rng);
        median(|| Ok(seconds(None)? / seconds(Some(&d_output))?))
    }
}

fn resident_bytes(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(1024.0 * line.trim_end_matches("kB").trim().parse::<f64>()?)
}
