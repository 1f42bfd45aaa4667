//! Layers of one width on cuDNN, as one call. Results stay on the GPU until they are read.

use std::ops::Range;
use std::sync::Arc;

use super::call::{Call, InputGradients, LayerState, OutputGradients, Outputs};
use crate::cell::BIAS_IH;
use crate::cudnn::{
    Array, Gpu, HostParameter, Network, NetworkCache, Pass, PassGradients, PassOutputs, Shape,
    States, Trace,
};
use crate::indices::Indices;
use crate::layer_shape::{PerParameter, StateParts};
use crate::ops::{GradientSum, Weight};
use crate::storage::{OnGpu, Piece, Storage};
use crate::{Precision, Result, Tensor};

pub struct GpuRecord {
    trace: Trace,
    layout: StateLayout,
    tokens: usize,
}

/// The batch must have tokens.
pub fn forward(
    gpu: &Arc<Gpu>,
    precision: Precision,
    call: Call,
    input: &Tensor,
    initial: &[LayerState],
    save: bool,
) -> Result<(Outputs, Option<GpuRecord>)> {
    let shape = Shape {
        cell: call.cell,
        inputs: call.shape.inputs,
        units: call.shape.units,
        outputs: call.shape.outputs,
        layers: initial.len(),
        directions: call.directions,
        bias: call.weights[0].get(BIAS_IH).is_some(),
        precision,
    };
    let lengths = falling_lengths(&call.order.step_offsets);
    let layout =
        StateLayout { gpu: gpu.clone(), shape, sorted: call.order.sorted, live: lengths.len() };
    let pass = Pass {
        network: network(gpu, shape, &call.weights)?,
        lengths,
        x: input.array_on(gpu, shape.element())?,
        initial: layout.upload(initial)?,
        dropout: call.dropout,
    };
    let PassOutputs { y, last, trace } = pass.forward(save)?;
    let tokens = input.shape()[0];
    let outputs = Outputs {
        output: Tensor::on_gpu(y, &[tokens, shape.directions * shape.outputs]),
        cells: None,
        states: layout.unstack(last, initial)?,
    };
    Ok((outputs, trace.map(|trace| GpuRecord { trace, layout, tokens })))
}

impl GpuRecord {
    pub fn backward(
        self,
        d: OutputGradients,
        sums: &mut [PerParameter<GradientSum>],
    ) -> Result<InputGradients> {
        let Self { trace, layout, tokens } = self;
        let (network, shape) = (trace.network().clone(), layout.shape);
        let d_y = d.output.map(|d| d.array_on(&layout.gpu, shape.element())).transpose()?;
        let PassGradients { d_x, d_initial, d_weights } =
            trace.backward(d_y, &layout.upload(d.states)?)?;

        let d_weights = Arc::new(OnGpu::whole(Arc::new(d_weights)));
        let sums = sums.iter_mut().flat_map(PerParameter::iter_mut);
        for ((_, sum), gates) in sums.zip(&network.places) {
            let piece = |(gate, from): (usize, &Range<usize>)| Piece {
                from: from.clone(),
                to: gate * from.len(),
            };
            let pieces = gates.iter().enumerate().map(piece).collect();
            sum.add(rearranged(&d_weights, pieces, None, sum.shape()))?;
        }
        Ok(InputGradients {
            input: Some(Tensor::on_gpu(d_x, &[tokens, shape.inputs])),
            states: layout.unstack(d_initial, d.states)?,
        })
    }
}

/// The lengths of the sequences that are not empty.
fn falling_lengths(step_offsets: &[usize]) -> Vec<usize> {
    let mut lengths = Vec::new();
    for (step, ends) in step_offsets.windows(2).enumerate().rev() {
        lengths.resize(ends[1] - ends[0], step + 1);
    }
    lengths
}

/// The weights on the GPU, uploaded again only if one has changed.
fn network(gpu: &Arc<Gpu>, shape: Shape, weights: &[PerParameter<Weight>]) -> Result<Arc<Network>> {
    let mut parts = Vec::new();
    let mut caches = Vec::new();
    for (direction, own) in weights.iter().enumerate() {
        for (parameter, weight) in own.iter() {
            parts.push(HostParameter { direction, parameter, values: weight.value().values()? });
            caches.push(weight.cudnn_cache());
        }
    }
    NetworkCache::network(&caches, gpu, shape, &parts)
}

fn rearranged(
    source: &Arc<OnGpu>,
    pieces: Vec<Piece>,
    rest: Option<Vec<f32>>,
    shape: &[usize],
) -> Tensor {
    let floats = OnGpu::rearranged(source.clone(), pieces, rest, shape.iter().product());
    Tensor::stored(Storage::Gpu(floats), shape)
}

/// How states lie in cuDNN's arrays: `[L·D, live, width]`, by falling length and without the empty
/// sequences.
struct StateLayout {
    gpu: Arc<Gpu>,
    shape: Shape,
    sorted: Indices,
    /// How many sequences are not empty.
    live: usize,
}

impl StateLayout {
    fn widths(&self) -> StateParts<usize> {
        StateParts { hidden: self.shape.outputs, cell: self.shape.units }
    }

    /// Where each of cuDNN's rows for one layer starts in that layer's `[B, D·width]` state.
    fn row_starts(&self, width: usize) -> impl Iterator<Item = usize> {
        let (directions, live) = (self.shape.directions, &self.sorted[..self.live]);
        (0..directions).flat_map(move |direction| {
            live.iter().map(move |sequence| (sequence * directions + direction) * width)
        })
    }

    fn upload(&self, states: &[LayerState]) -> Result<States> {
        by_part(states).zip(self.widths()).try_map(|(layers, width)| {
            if layers.iter().all(Option::is_none) {
                return Ok(None);
            }
            let mut stacked = Vec::new();
            for layer in layers {
                let values = layer.map(Tensor::values).transpose()?;
                for start in self.row_starts(width) {
                    match values {
                        Some(values) => stacked.extend_from_slice(&values[start..start + width]),
                        None => stacked.resize(stacked.len() + width, 0.0),
                    }
                }
            }
            Ok(Some(Arc::new(Array::upload(&self.gpu, &stacked, self.shape.element())?)))
        })
    }

    /// Each layer's state. Empty sequences keep their rows of `before`.
    fn unstack(&self, arrays: States, before: &[LayerState]) -> Result<Vec<LayerState>> {
        let arrays = arrays.map(|array| array.map(OnGpu::whole).map(Arc::new));
        let mut states = Vec::new();
        for (layer, before) in before.iter().enumerate() {
            let parts = arrays.as_ref().zip(before.as_ref()).zip(self.widths());
            states.push(parts.try_map(|((array, before), width)| {
                let unstack = |array| self.unstack_part(array, layer, width, before.as_ref());
                array.as_ref().map(unstack).transpose()
            })?);
        }
        Ok(states)
    }

    fn unstack_part(
        &self,
        stacked: &Arc<OnGpu>,
        layer: usize,
        width: usize,
        before: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (batch, directions) = (self.sorted.len(), self.shape.directions);
        let first_row = layer * directions * self.live;
        let piece = |(row, to): (usize, usize)| Piece { from: row * width..(row + 1) * width, to };
        let pieces = (first_row..).zip(self.row_starts(width)).map(piece).collect();
        // It has been read for the upload, so a copy costs no transfer and holds no GPU memory.
        let rest = before.filter(|_| self.live < batch).map(Tensor::values).transpose()?;
        Ok(rearranged(stacked, pieces, rest.map(<[f32]>::to_vec), &[batch, directions * width]))
    }
}

/// For each part of the state, that of every layer.
fn by_part(states: &[LayerState]) -> StateParts<Vec<Option<&Tensor>>> {
    StateParts {
        hidden: states.iter().map(|state| state.hidden.as_ref()).collect(),
        cell: states.iter().map(|state| state.cell.as_ref()).collect(),
    }
}
