//! Layers of one width on cuDNN, as one call.

use std::ops::Range;
use std::sync::Arc;

use super::direction::Direction;
use super::layer::DroppedWeight;
use super::stage::{StagePass, StageRecord};
use super::state::LayerState;
use super::{Rnn, State};
use crate::cudnn::{Array, Gpu, Network, Part, Pass, Shape, States, Trace};
use crate::kernels::Buffer;
use crate::packed::{Packing, Sequences};
use crate::{Gradients, Module, Param, Result, Rng, Tensor};

/// How the states of some layers lie in cuDNN's arrays: `[L·D, live, width]`, by falling length and
/// without the empty sequences.
#[derive(Clone)]
struct Stacking {
    gpu: Arc<Gpu>,
    shape: Shape,
    layers: Range<usize>,
    packing: Packing,
}

impl Stacking {
    fn live(&self) -> &[usize] {
        &self.packing.sorted_indices()[..self.packing.batch_sizes()[0]]
    }

    /// The width of the hidden state (part 0) or the cell state (part 1).
    fn width(&self, part: usize) -> usize {
        [self.shape.width, self.shape.units][part]
    }

    /// Where each row of cuDNN's array for one layer lies in that layer's `[B, D·width]` state.
    fn rows(&self, part: usize) -> impl Iterator<Item = Range<usize>> {
        let (width, directions) = (self.width(part), self.shape.directions);
        let starts = (0..directions).flat_map(move |direction| {
            self.live().iter().map(move |sequence| (sequence * directions + direction) * width)
        });
        starts.map(move |start| start..start + width)
    }

    fn upload(&self, state: &State<Option<Tensor>>) -> Result<States> {
        let upload = |part: usize| {
            let layers: Vec<_> =
                self.layers.clone().map(|layer| state.given(layer)[part]).collect();
            if layers.iter().all(Option::is_none) {
                return Ok(None);
            }
            let mut stacked = Vec::new();
            for layer in layers {
                let values = layer.map(Tensor::values).transpose()?;
                self.rows(part).for_each(|row| match values {
                    Some(values) => stacked.extend_from_slice(&values[row]),
                    None => stacked.resize(stacked.len() + row.len(), 0.0),
                });
            }
            Array::upload(&self.gpu, &stacked, self.shape.bf16()).map(|array| Some(Arc::new(array)))
        };
        Ok([upload(0)?, upload(1)?])
    }

    /// Each layer's state, fetched when it is read. Empty sequences keep their rows of `before`.
    fn unstack(&self, arrays: States, before: &State<Option<Tensor>>) -> Vec<LayerState> {
        let per_layer = |part: usize| self.shape.directions * self.live().len() * self.width(part);
        let stacked = [0, 1].map(|part| {
            arrays[part]
                .clone()
                .map(|array| Tensor::remote(array, &[self.layers.len(), per_layer(part)]))
        });
        let unstack = |layer: usize, part: usize| {
            let stacked = stacked[part].clone()?;
            let before = before.given(layer)[part];
            let own = self.clone();
            let shape = [self.packing.lengths().len(), self.shape.directions * self.width(part)];
            // It has been read for the upload, so a copy costs no transfer and holds no GPU memory.
            let before = before
                .filter(|_| self.live().len() < shape[0])
                .and_then(|before| before.values().ok())
                .map(Buffer::copy_of);
            Some(Tensor::deferred(&shape, move || {
                let mut out =
                    before.clone().unwrap_or_else(|| Buffer::filled(shape[0] * shape[1], 0.0));
                let rows = stacked.matrix(1)?.row(layer - own.layers.start).chunks(own.width(part));
                own.rows(part).zip(rows).for_each(|(place, row)| out[place].copy_from_slice(row));
                Ok(out)
            }))
        };
        self.layers
            .clone()
            .map(|layer| {
                (unstack(layer, 0).expect("every cell has a hidden state"), unstack(layer, 1))
            })
            .collect()
    }
}

/// The weights of `directions` on the GPU, uploaded again only if one has changed.
fn network(gpu: &Arc<Gpu>, shape: Shape, directions: &[Direction]) -> Result<Arc<Network>> {
    let gates = shape.cell.gates();
    let mut parts = Vec::new();
    let mut params = Vec::new();
    for (direction, (name, param)) in directions
        .iter()
        .enumerate()
        .flat_map(|(index, own)| own.params().into_iter().map(move |param| (index, param)))
    {
        let gates = match &name[name.len() - 2..] {
            "ih" => 0..gates,
            "hh" => gates..2 * gates,
            _ => 2 * gates..2 * gates + 1,
        };
        parts.push(Part {
            direction,
            gates,
            is_bias: name.starts_with("bias"),
            values: param.value().values()?,
        });
        params.push(param);
    }
    Param::joint_copy(&params, || Network::upload(gpu, shape, &parts))
}

pub(super) struct GpuRecord {
    trace: Trace,
    stacking: Stacking,
    directions: Vec<Direction>,
    dropped: Vec<DroppedWeight>,
}

impl Rnn {
    /// Runs `layers` on a batch that has tokens.
    pub(super) fn run_on_gpu(
        &self,
        layers: Range<usize>,
        (input, packing): (Tensor, &Packing),
        initial: &State<Option<Tensor>>,
        mut rng: Option<&mut Rng>,
        save: bool,
    ) -> Result<StagePass> {
        let config = &self.config;
        let first = layers.start;
        let count = self.config.directions();
        let gpu = self.device().gpu().expect("the plan chose a GPU");
        let shape = Shape {
            cell: config.cell,
            inputs: config.inputs(first),
            units: config.units(first),
            width: config.width(first),
            layers: layers.len(),
            directions: count,
            bias: config.bias,
            precision: self.device().precision(),
        };
        let mut directions: Vec<_> = self.directions[first * count..layers.end * count]
            .iter()
            .map(Direction::share)
            .collect();
        let dropped =
            DroppedWeight::draw(&mut directions, config.weight_dropout, rng.as_deref_mut())?;
        let dropout = rng
            .filter(|_| config.dropout > 0.0 && layers.len() > 1)
            .map_or((0.0, 0), |rng| (config.dropout, rng.bits()));
        let stacking = Stacking { gpu: gpu.clone(), shape, layers, packing: packing.clone() };
        let pass = Pass {
            network: network(gpu, shape, &directions)?,
            lengths: stacking.live().iter().map(|&sequence| packing.lengths()[sequence]).collect(),
            x: input.on_gpu(gpu, shape.bf16())?,
            initial: stacking.upload(initial)?,
            dropout,
        };
        let (y, last, trace) = pass.forward(save)?;
        Ok(StagePass {
            output: Tensor::remote(y, &[packing.row_count(), count * shape.width]),
            cells: None,
            states: stacking.unstack(last, initial),
            record: trace.map(|trace| {
                StageRecord::Gpu(Box::new(GpuRecord { trace, stacking, directions, dropped }))
            }),
        })
    }
}

impl GpuRecord {
    /// The gradients of the input and of each layer's initial state. They, and the weights', stay on
    /// the GPU until they are read.
    pub fn backward(
        self,
        d_output: Option<&Tensor>,
        d_final: &State<Option<Tensor>>,
        gradients: &mut Gradients,
    ) -> Result<(Tensor, Vec<LayerState>)> {
        let Self { trace, stacking, directions, dropped } = self;
        let (places, shape) = (trace.network().places.clone(), stacking.shape);
        let dy = d_output.map(|d| d.on_gpu(&stacking.gpu, shape.bf16())).transpose()?;
        let (dx, d_initial, d_weights) = trace.backward(dy, &stacking.upload(d_final)?)?;
        let len = d_weights.len();
        let d_weights = Tensor::remote(Arc::new(d_weights), &[len]);
        for ((_, param), gates) in directions.iter().flat_map(Direction::params).zip(places) {
            let all = d_weights.clone();
            let gather = move || {
                let (all, mut out) = (all.values()?, Buffer::stale(gates.len() * gates[0].len()));
                out.chunks_mut(gates[0].len())
                    .zip(&gates)
                    .for_each(|(out, place)| out.copy_from_slice(&all[place.clone()]));
                Ok(out)
            };
            gradients.add(param, Tensor::deferred(param.shape(), gather))?;
        }
        dropped.iter().try_for_each(|dropped| dropped.backward(gradients))?;
        Ok((
            Tensor::remote(dx, &[stacking.packing.row_count(), shape.inputs]),
            stacking.unstack(d_initial, d_final),
        ))
    }
}
