//! Runs a PyTorch recurrent layer on one padded batch, forward and backward, and can time it.
//!
//! The case is a safetensors file with the layer's state dict, `input`, `lengths`, optionally `h0`
//! and `c0`, and for a backward pass `grad_output` and optionally `grad_h_n` and `grad_c_n`. Its
//! metadata gives `cell` and `batch_first`. The result has `output`, `h_n`, `c_n` and `grad.*`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use packrnn::packed::{Packing, Padding};
use packrnn::rnn::{RnnGradients, RnnOutput};
use packrnn::{
    Gradients, Layout, Module, PackedSequence, Rnn, State, Tensor, Weights, pack_padded, pad_packed,
};
use safetensors::{Dtype, SafeTensors};

#[derive(Parser)]
#[command(args_override_self = true)]
struct Flags {
    case: PathBuf,
    result: PathBuf,
    /// Threads to use; all cores unless given.
    #[arg(long)]
    threads: Option<usize>,
    /// Times this many passes, after three to warm up.
    #[arg(long)]
    repeat: Option<usize>,
    /// cpu, cuda, cuda:N or auto.
    #[arg(long, default_value = "cpu")]
    device: String,
    /// f32, bf16, int8 for inference, or on a GPU tf32.
    #[arg(long, default_value = "f32")]
    precision: String,
}

struct Case {
    rnn: Rnn,
    padding: Padding,
    input: PackedSequence<Tensor>,
    initial: Option<State>,
    given: [bool; 2],
    d_output: Option<PackedSequence<Tensor>>,
    d_state: Option<State>,
}

type Pass = (RnnOutput<Packing>, Option<(RnnGradients, Gradients)>);

impl Case {
    fn read(flags: &Flags) -> Result<Self> {
        let mut tensors = Weights::read(&flags.case)?;
        let bytes = std::fs::read(&flags.case)?;
        let metadata = SafeTensors::read_metadata(&bytes)?.1.metadata().clone().unwrap_or_default();
        let cell = serde_json::from_value(
            metadata.get("cell").context("the metadata names no cell")?.as_str().into(),
        )?;
        let batch_first = metadata.get("batch_first").is_some_and(|flag| flag == "true");
        let layout = if batch_first { Layout::BatchFirst } else { Layout::TimeMajor };
        let lengths = SafeTensors::deserialize(&bytes)?.tensor("lengths")?;
        ensure!(lengths.dtype() == Dtype::I64, "lengths must be i64, not {}", lengths.dtype());
        let lengths = lengths
            .data()
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| usize::try_from(i64::from_le_bytes(bytes)));
        let lengths = lengths.collect::<Result<Vec<_>, _>>().context("a length is negative")?;

        let [input, h0, c0, d_output, d_h, d_c] =
            ["input", "h0", "c0", "grad_output", "grad_h_n", "grad_c_n"]
                .map(|name| tensors.remove(name));
        let padded = input.context("the case has no input")?;
        let precision = serde_json::from_value(flags.precision.as_str().into())?;
        let device = flags.device.parse::<packrnn::Device>()?.with_precision(precision)?;
        let pack = |padded: &Tensor| pack_padded(padded, &lengths, layout)?.to_device(&device);
        let input = pack(&padded)?;
        let mut rnn = Rnn::from_weights(cell, &tensors)?;
        rnn.set_device(&device)?;
        let zeros = rnn.zero_state(lengths.len())?;
        let state = |hidden: Option<Tensor>, cell: Option<Tensor>| -> Result<_> {
            if hidden.is_none() && cell.is_none() {
                return Ok(None);
            }
            let hidden = hidden.map_or_else(|| rnn.stacked_hidden(&zeros), Ok)?;
            let cell = cell.or_else(|| rnn.stacked_cell(&zeros).ok());
            Ok(Some(rnn.state_from_stacked(&hidden, cell.as_ref())?))
        };
        Ok(Self {
            padding: Padding::right(layout).total_length(padded.shape()[usize::from(batch_first)]),
            given: [h0.is_some(), c0.is_some()],
            initial: state(h0, c0)?,
            d_output: d_output.as_ref().map(pack).transpose()?,
            d_state: state(d_h, d_c)?,
            rnn,
            input,
        })
    }

    fn pass(&mut self) -> Result<Pass> {
        let Some(d_output) = &self.d_output else {
            return Ok((self.rnn.forward(&self.input, self.initial.as_ref())?, None));
        };
        // As after an optimiser step, the weights have to be laid out again.
        for (_, param) in self.rnn.params_mut() {
            param.values_mut()?;
        }
        let pass = self.rnn.forward_train(&self.input, self.initial.as_ref(), None)?;
        let mut gradients = Gradients::new();
        let inputs =
            pass.record.backward(Some(d_output.data()), self.d_state.as_ref(), &mut gradients)?;
        Ok((pass.output, Some((inputs, gradients))))
    }

    fn results(&self, (output, backward): Pass) -> Result<Weights> {
        let (rnn, mut all) = (&self.rnn, Weights::default());
        all.insert("output", pad_packed(output.output(), self.padding, 0.0)?);
        all.insert("h_n", rnn.stacked_hidden(output.state())?);
        if !output.state().cell().is_empty() {
            all.insert("c_n", rnn.stacked_cell(output.state())?);
        }
        let Some((inputs, gradients)) = backward else { return Ok(all) };
        let d_input = self.input.map(|_| inputs.input)?;
        all.insert("grad.input", pad_packed(&d_input, self.padding, 0.0)?);
        if self.given[0] {
            all.insert("grad.h0", rnn.stacked_hidden(&inputs.initial_state)?);
        }
        if self.given[1] {
            all.insert("grad.c0", rnn.stacked_cell(&inputs.initial_state)?);
        }
        for (name, param) in rnn.params() {
            let gradient = gradients.get(param)?.context("a gradient is missing")?;
            all.insert(format!("grad.{name}"), gradient);
        }
        Ok(all)
    }
}

fn run(flags: &Flags) -> Result<()> {
    packrnn::instruction_set()?;
    let mut case = Case::read(flags)?;
    let pass = case.pass()?;
    case.results(pass)?.write(&flags.result)?;
    if let Some(repeat) = flags.repeat {
        let time = |_| {
            let start = Instant::now();
            case.pass()?;
            case.rnn.device().synchronize()?;
            Ok(start.elapsed().as_secs_f64())
        };
        let seconds = (0..repeat.saturating_add(3)).map(time).collect::<Result<Vec<_>>>()?;
        println!("{}", serde_json::json!({ "seconds": seconds[3..] }));
    }
    Ok(())
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    rayon::ThreadPoolBuilder::new()
        .num_threads(flags.threads.unwrap_or(0))
        .build()?
        .install(|| run(&flags))
}
