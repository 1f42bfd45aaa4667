//! One layer on our own GPU kernels. The directions run one after the other.

use super::call::{Call, InputGradients, LayerState, OutputGradients, Outputs};
use crate::cuda::recurrence::{self as cuda, Backward, Direction, Forward, Handover, Saved};
use crate::cuda::{Gpu, Matrix, Start};
use crate::layer_shape::{PerParameter, StateParts};
use crate::ops::{GradientSum, filled, gather};
use crate::{Precision, Result, Tensor};

struct Layer {
    gpu: &'static Gpu,
    precision: Precision,
    call: Call,
}

pub struct GpuRecord {
    layer: Layer,
    input: Matrix,
    /// What each direction's forward pass saved.
    saved: Vec<Saved>,
}

pub fn forward(
    gpu: &'static Gpu,
    precision: Precision,
    call: Call,
    input: &Tensor,
    initial: &LayerState,
    save: bool,
) -> Result<(Outputs, Option<GpuRecord>)> {
    let (layer, input) = (Layer { gpu, precision, call }, input.matrix_on(gpu, 1)?);
    let Call { shape, directions, keep_cells, .. } = layer.call;
    let for_each_token = |width| Tensor::unfilled(Some(gpu), &[input.rows, directions * width]);
    let output = for_each_token(shape.outputs)?;
    let cells = keep_cells.then(|| for_each_token(shape.units)).transpose()?;
    let state = layer.sorted(initial)?;

    let mut saved = Vec::new();
    for index in 0..directions {
        let pass = Forward {
            input: input.clone(),
            output: layer.columns_of(index, &output)?,
            cells: cells.as_ref().map(|cells| layer.columns_of(index, cells)).transpose()?,
            state: layer.handover(index, &state)?,
        };
        saved.push(cuda::forward(&layer.direction(index)?, &pass, save)?);
    }
    let outputs = Outputs { output, cells, states: vec![layer.unsorted(state)?] };
    Ok((outputs, save.then_some(GpuRecord { layer, input, saved })))
}

impl GpuRecord {
    pub fn backward(
        self,
        d: OutputGradients,
        wants_input: bool,
        sums: &mut [PerParameter<GradientSum>],
    ) -> Result<InputGradients> {
        let Self { layer, input, saved } = self;
        let d_state = layer.sorted(&d.states[0])?;
        let d_input =
            wants_input.then(|| Tensor::unfilled(Some(layer.gpu), &[input.rows, input.cols]));
        let d_input = d_input.transpose()?;
        for (index, (saved, sums)) in saved.iter().zip(sums).enumerate() {
            let (direction, own) = (layer.direction(index)?, |all| layer.columns_of(index, all));
            let pass = Backward {
                d_output: d.output.map(own).transpose()?,
                d_cells: d.cells.map(own).transpose()?,
                d_state: layer.handover(index, &d_state)?,
            };
            cuda::backward(&direction, saved, &pass)?;
            for term in cuda::terms(&direction, saved, &input) {
                sums[term.parameter].add_on_gpu(term.first, &term.d, term.x.as_ref())?;
            }
            if let Some(d_input) = &d_input {
                let start = if index == 0 { Start::Zero } else { Start::Output };
                cuda::add_input_gradient(
                    &direction,
                    saved,
                    &d_input.matrix_on(layer.gpu, 1)?,
                    start,
                )?;
            }
        }
        Ok(InputGradients { input: d_input, states: vec![layer.unsorted(d_state)?] })
    }
}

/// One part of a state or of its gradient, by falling length. See [`Handover`].
struct SortedPart {
    from: Tensor,
    to: Tensor,
}

impl Layer {
    fn direction(&self, index: usize) -> Result<Direction<'_>> {
        Ok(Direction {
            shape: self.call.shape,
            step_offsets: &self.call.order.step_offsets,
            reverse: index == 1,
            parameters: self.call.weights[index].try_map(|weight| weight.on_gpu(self.gpu))?,
            masks: self.call.masks.try_map(|mask| self.columns_of(index, mask))?,
            precision: self.precision,
        })
    }

    /// One direction's columns of a matrix that has the directions side by side.
    fn columns_of(&self, direction: usize, matrix: &Tensor) -> Result<Matrix> {
        Ok(matrix.matrix_on(self.gpu, 1)?.col_part(direction, self.call.directions))
    }

    fn is_sorted(&self) -> bool {
        self.call.order.sorted.is_sorted()
    }

    /// A decoder's single steps, whose sequences are all in every step, so copy nothing.
    fn sorted(&self, state: &LayerState) -> Result<StateParts<SortedPart>> {
        let (location, order) = (Some(self.gpu), &self.call.order);
        let (batch, steps) = (order.sorted.len(), order.step_offsets.len() - 1);
        let is_full = steps > 0 && order.step_offsets[steps] == steps * batch;
        state.as_ref().zip(self.call.shape.state_widths()).try_map(|(part, width)| {
            let shape = [batch, self.call.directions * width];
            let own = match part.as_ref().map(|part| part.moved_to(location)).transpose()? {
                Some(from) if is_full && self.is_sorted() => {
                    return Ok(SortedPart { from, to: Tensor::unfilled(location, &shape)? });
                }
                Some(part) => gather(&part, &order.sorted, 0.0)?,
                None => filled(location, &shape, 0.0)?,
            };
            Ok(SortedPart { from: own.clone(), to: own })
        })
    }

    fn handover(&self, direction: usize, state: &StateParts<SortedPart>) -> Result<Handover> {
        Ok(Handover {
            from: state.as_ref().try_map(|part| self.columns_of(direction, &part.from))?,
            to: state.as_ref().try_map(|part| self.columns_of(direction, &part.to))?,
        })
    }

    fn unsorted(&self, state: StateParts<SortedPart>) -> Result<LayerState> {
        state.try_map(|SortedPart { to, .. }| match to.shape()[1] {
            0 => Ok(None),
            _ if self.is_sorted() => Ok(Some(to)),
            _ => gather(&to, &self.call.order.unsorted, 0.0).map(Some),
        })
    }
}
