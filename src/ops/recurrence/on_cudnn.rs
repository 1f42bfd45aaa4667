//! Layers of one width on cuDNN, as one call.

use super::call::{Call, InputGradients, LayerState, OutputGradients, Outputs};
use crate::cell::BIAS_IH;
use crate::cuda::kernels::copy::{Piece, copy, copy_of, zeros};
use crate::cuda::{Array, Element, Gpu, Matrix};
use crate::cudnn::{
    Network, NetworkCache, Parameter, Pass, PassGradients, PassOutputs, Shape, States, Trace,
};
use crate::indices::Indices;
use crate::layer_shape::{PerParameter, StateParts};
use crate::ops::{GradientSum, Weight, filled};
use crate::{Precision, Result, Tensor};

pub struct CudnnRecord {
    trace: Trace,
    layout: Layout,
}

/// The batch must have tokens.
pub fn forward(
    gpu: &'static Gpu,
    precision: Precision,
    call: Call,
    input: &Tensor,
    initial: &[LayerState],
    save: bool,
) -> Result<(Outputs, Option<CudnnRecord>)> {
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
    let (live, tokens) = (lengths.len(), input.shape()[0]);
    let layout = Layout { gpu, shape, sorted: call.order.sorted, live, tokens };
    let pass = Pass {
        network: network(gpu, shape, &call.weights)?,
        lengths,
        x: layout.rows_in(input)?,
        initial: layout.stack(initial)?,
    };
    let PassOutputs { y, last, trace } = pass.forward(save)?;
    let outputs = Outputs {
        output: layout.rows_out(y)?,
        cells: None,
        states: layout.unstack(last, initial)?,
    };
    Ok((outputs, trace.map(|trace| CudnnRecord { trace, layout })))
}

impl CudnnRecord {
    pub fn backward(
        self,
        d: OutputGradients,
        sums: &mut [PerParameter<GradientSum>],
    ) -> Result<InputGradients> {
        let Self { trace, layout } = self;
        let network = trace.network().clone();
        let d_y = d.output.map(|d| layout.rows_in(d)).transpose()?;
        let PassGradients { d_x, d_initial, d_weights } =
            trace.backward(d_y, &layout.stack(d.states)?)?;

        let sums: Vec<_> = sums.iter_mut().flat_map(PerParameter::iter_mut).collect();
        let mut terms = Vec::new();
        for (_, sum) in &sums {
            terms.push(Array::unfilled(layout.gpu, sum.shape().iter().product(), Element::F32)?);
        }
        network.unpack(&d_weights, &terms)?;
        for ((_, sum), term) in sums.into_iter().zip(terms) {
            sum.add(Tensor::on_gpu(term, sum.shape()))?;
        }
        let input = Some(layout.rows_out(d_x)?);
        Ok(InputGradients { input, states: layout.unstack(d_initial, d.states)? })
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

/// The weights in cuDNN's buffer, copied again only if one has changed.
fn network(gpu: &'static Gpu, shape: Shape, weights: &[PerParameter<Weight>]) -> Result<Network> {
    let all = weights.iter().flat_map(PerParameter::iter);
    let caches: Vec<_> = all.map(|(_, weight)| weight.cudnn_cache()).collect();
    NetworkCache::network(&caches, gpu, shape, || {
        let mut parameters = Vec::new();
        for (direction, own) in weights.iter().enumerate() {
            for (number, weight) in own.iter() {
                parameters.push(Parameter {
                    direction,
                    number,
                    values: weight.value().array_on(gpu)?,
                });
            }
        }
        Network::new(gpu, shape, &parameters)
    })
}

/// How data lies in cuDNN's arrays. They have the elements of the precision. States are
/// `[L·D, live, width]`, by falling length and without the empty sequences.
struct Layout {
    gpu: &'static Gpu,
    shape: Shape,
    sorted: Indices,
    /// How many sequences are not empty.
    live: usize,
    tokens: usize,
}

impl Layout {
    fn rows_in(&self, rows: &Tensor) -> Result<Array> {
        as_elements(rows.array_on(self.gpu)?, self.shape.element())
    }

    fn rows_out(&self, rows: Array) -> Result<Tensor> {
        let shape = [self.tokens, rows.len() / self.tokens];
        Ok(Tensor::on_gpu(as_elements(rows, Element::F32)?, &shape))
    }

    fn widths(&self) -> StateParts<usize> {
        StateParts { hidden: self.shape.outputs, cell: self.shape.units }
    }

    /// For each direction of a layer, its rows of cuDNN's `stacked` states and its columns of `state`.
    fn directions(
        &self,
        stacked: &Array,
        layer: usize,
        state: Matrix,
    ) -> impl Iterator<Item = (Matrix, Matrix)> {
        let (count, width) = (self.shape.directions, state.cols / self.shape.directions);
        let stacked = Matrix::new(stacked.clone(), stacked.len() / width, width);
        (0..count).map(move |direction| {
            let first = (layer * count + direction) * self.live;
            (stacked.row_block(first..first + self.live), state.col_part(direction, count))
        })
    }

    fn stack(&self, states: &[LayerState]) -> Result<States> {
        let mut pieces = Vec::new();
        let stacked = by_part(states).zip(self.widths()).try_map(|(layers, width)| {
            let len = layers.len() * self.shape.directions * self.live * width;
            let stacked = match layers.iter().flatten().count() {
                0 => return Ok(None),
                given if given < layers.len() => zeros(self.gpu, len, self.shape.element())?,
                _ => Array::unfilled(self.gpu, len, self.shape.element())?,
            };
            for (layer, state) in layers.into_iter().enumerate() {
                let Some(state) = state else { continue };
                for (to, from) in self.directions(&stacked, layer, state.matrix_on(self.gpu, 1)?) {
                    pieces.push(Piece::gathering(to, from, &self.sorted)?);
                }
            }
            Ok(Some(stacked))
        })?;
        copy(&pieces)?;
        Ok(stacked)
    }

    /// Each layer's state. Empty sequences keep their rows of `before`.
    fn unstack(&self, stacked: States, before: &[LayerState]) -> Result<Vec<LayerState>> {
        let (mut states, mut pieces) = (Vec::new(), Vec::new());
        for (layer, before) in before.iter().enumerate() {
            let parts = stacked.as_ref().zip(before.as_ref()).zip(self.widths());
            states.push(parts.try_map(|((stacked, before), width)| {
                let Some(stacked) = stacked else { return Ok(None) };
                let shape = [self.sorted.len(), self.shape.directions * width];
                let mut state = match before {
                    _ if self.live == shape[0] => Tensor::unfilled(Some(self.gpu), &shape)?,
                    Some(before) => before.clone(),
                    None => filled(Some(self.gpu), &shape, 0.0)?,
                };
                for (from, to) in self.directions(stacked, layer, state.matrix_mut_on(self.gpu, 1)?)
                {
                    pieces.push(Piece::scattering(to, from, &self.sorted)?);
                }
                Ok(Some(state))
            })?);
        }
        copy(&pieces)?;
        Ok(states)
    }
}

fn as_elements(array: Array, element: Element) -> Result<Array> {
    if array.element() == element { Ok(array) } else { copy_of(&array, element) }
}

/// For each part of the state, that of every layer.
fn by_part(states: &[LayerState]) -> StateParts<Vec<Option<&Tensor>>> {
    StateParts {
        hidden: states.iter().map(|state| state.hidden.as_ref()).collect(),
        cell: states.iter().map(|state| state.cell.as_ref()).collect(),
    }
}
