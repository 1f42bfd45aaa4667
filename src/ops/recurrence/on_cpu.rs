//! Layers on the CPU. Each direction runs on its own part of the threads, so that its weights and
//! activations stay in their caches.

use super::call::{Call, InputGradients, LayerState, OutputGradients, Outputs};
use super::parameters::cpu_parameters;
use crate::cpu::matmul::Start;
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::recurrence::{
    self as cpu, Backward, Direction, Forward, History, Steps, Term, Workspace,
};
use crate::cpu::threads::Threads;
use crate::device::HOST;
use crate::error::check_size;
use crate::layer_shape::{LayerShape, PerParameter, StateParts};
use crate::ops::{Gradient, GradientSum, gather};
use crate::parts::part;
use crate::{Device, Result, Tensor};

/// The most parameters in a direction of a small layer.
const SMALL_LAYER: usize = 1 << 16;
/// The most tokens in one part of a small layer's gradients, until there are [`MOST_PARTS`].
const PART_TOKENS: usize = 512;
/// Each part holds a copy of the gradients.
const MOST_PARTS: usize = 64;

pub struct CpuRecord {
    call: Call,
    input: Tensor,
    output: Tensor,
    /// Its rows go from the longest sequence to the shortest.
    initial_hidden: Tensor,
    /// What each direction's forward pass saved.
    slots: Vec<MatBuf>,
}

pub fn forward(
    call: Call,
    input: Tensor,
    initial: &LayerState,
    save: bool,
) -> Result<(Outputs, Option<CpuRecord>)> {
    let (tokens, count) = (input.shape()[0], call.directions);
    let rows = tokens.max(call.order.sorted.len());
    check_size("rnn: activations", &[rows, call.shape.cell.gates, call.shape.units])?;
    let mut state = call.sorted(initial)?;
    let initial_hidden = save.then(|| state.hidden.clone());
    let mut output = Tensor::unfilled(HOST, &[tokens, count * call.shape.outputs])?;
    let cells_shape = [tokens, count * call.shape.units];
    let mut cells = call.keep_cells.then(|| Tensor::unfilled(HOST, &cells_shape)).transpose()?;

    let all_cells = cells.as_mut().map(|cells| cells.matrix_mut(1)).transpose()?;
    let mut own_cells = all_cells.into_iter().flat_map(|all| all.split_cols(count));
    let outputs = output.matrix_mut(1)?.split_cols(count);
    let (x, from_zero) = (input.matrix(1)?, initial.hidden.is_none());
    let mut passes = Vec::new();
    for (index, (output, state)) in outputs.zip(split_state(&mut state, count)?).enumerate() {
        let cells = own_cells.next();
        passes.push((
            index,
            Forward {
                input: x,
                is_projected: false,
                output,
                cells,
                state,
                from_zero,
                seeks_repeats: true,
                save,
            },
        ));
    }
    drop(own_cells);
    let slots = Threads::all().split_among(passes, |threads, (index, pass)| {
        let mut space = Workspace::default();
        cpu::forward(&call.direction(index, threads)?, pass, &mut space)?;
        Ok(space.slots)
    });
    let slots = slots.into_iter().collect::<Result<_>>()?;

    let outputs = Outputs { output: output.clone(), cells, states: vec![call.unsorted(&state)?] };
    let record = initial_hidden.map(|initial_hidden| CpuRecord {
        call,
        input,
        output,
        initial_hidden,
        slots,
    });
    Ok((outputs, record))
}

/// Whether `layers` as wide as `first` are fastest in one call, where they have one direction and no
/// masks, and save nothing.
pub fn suits_pipeline(
    device: &Device,
    first: LayerShape,
    layers: usize,
    steps: usize,
    tokens: usize,
) -> bool {
    cpu::suits_pipeline(Threads::all(), device.cpu_format(), first, layers, steps, tokens)
}

/// Several such layers.
pub fn pipeline(call: Call, input: &Tensor, initial: &[LayerState]) -> Result<Outputs> {
    assert!(call.directions == 1 && !call.keep_cells);
    let mut states = initial.iter().map(|state| call.sorted(state)).collect::<Result<Vec<_>>>()?;
    let mut output = Tensor::unfilled(HOST, &[input.shape()[0], call.shape.outputs])?;
    let mut layers = Vec::new();
    for (index, state) in states.iter_mut().enumerate() {
        layers.push(cpu::Layer {
            direction: call.direction(index, Threads::ONE)?,
            state: state.as_mut().try_map(|part| part.matrix_mut(1))?,
            from_zero: initial[index].hidden.is_none(),
        });
    }
    cpu::pipeline(Threads::all(), layers, input.matrix(1)?, output.matrix_mut(1)?)?;
    let states = states.iter().map(|state| call.unsorted(state)).collect::<Result<_>>()?;
    Ok(Outputs { output, cells: None, states })
}

impl CpuRecord {
    pub fn backward(
        self,
        d: OutputGradients,
        wants_input: bool,
        sums: &mut [PerParameter<GradientSum>],
    ) -> Result<InputGradients> {
        let Self { call, input, output, initial_hidden, mut slots } = self;
        let mut d_state = call.sorted(&d.states[0])?;
        let d_states = split_state(&mut d_state, call.directions)?;
        let passes = d_states.zip(&mut slots).zip(sums).enumerate().collect();
        let ends =
            Threads::all().split_among(passes, |threads, (index, ((d_state, slots), sums))| {
                let direction = call.direction(index, threads)?;
                let own = |tensor| call.columns_of(index, tensor);
                let history = History { initial: own(&initial_hidden)?, output: own(&output)? };
                let (d_output, d_cells) =
                    (d.output.map(own).transpose()?, d.cells.map(own).transpose()?);
                let pass =
                    Backward { slots: slots.view_mut(), history, d_output, d_cells, d_state };
                cpu::backward(&direction, pass)?;
                add_parameter_gradients(&direction, slots.view(), input.matrix(1)?, history, sums)
            });
        ends.into_iter().collect::<Result<()>>()?;

        let d_input = wants_input.then(|| call.input_gradient(input.shape(), slots)).transpose()?;
        Ok(InputGradients { input: d_input, states: vec![call.unsorted(&d_state)?] })
    }
}

/// The threads divide each product by its result. A small layer's results are too small for that, so
/// its tokens are divided, and each part has sums of its own. The parts depend only on the sizes.
fn add_parameter_gradients(
    direction: &Direction,
    slots: Mat,
    input: Mat,
    history: History,
    sums: &mut PerParameter<GradientSum>,
) -> Result<()> {
    let add_tokens = |direction: &Direction, tokens, sums: &mut PerParameter<GradientSum>| {
        let add = |term: Term| add_term(direction.threads, term, sums);
        cpu::for_each_term(direction, slots, input, history, tokens, add)
    };
    let sizes = direction.parameters.iter().map(|(_, own)| own.matrix.rows() * own.matrix.cols());
    // A power of two divides evenly among the usual counts of threads.
    let parts = input.rows().div_ceil(PART_TOKENS).next_power_of_two().min(MOST_PARTS);
    if parts == 1 || sizes.sum::<usize>() > SMALL_LAYER {
        return add_tokens(direction, 0..input.rows(), sums);
    }
    let alone = Direction { threads: Threads::ONE, ..direction.clone() };
    let all = direction.threads.map(0..parts, |index| {
        let mut own = sums.map(GradientSum::empty_like);
        add_tokens(&alone, part(input.rows(), 1, parts, index), &mut own).map(|()| own)
    });
    for own in all {
        for ((_, sum), own) in sums.iter_mut().zip(own?.into_values()) {
            if let Some(Gradient::Dense(term)) = own.total {
                sum.add(term)?;
            }
        }
    }
    Ok(())
}

fn add_term(threads: Threads, term: Term, sums: &mut PerParameter<GradientSum>) -> Result<()> {
    match term {
        Term::Product { weight, bias, first_row, d, x } => {
            let (weight, bias) = sums.with_bias(weight, bias);
            weight.add_product(threads, first_row, d, x, bias)
        }
        Term::Sum { parameter, d } => sums[parameter].add_row_sums(0, d),
    }
}

/// Each direction's columns of a state.
fn split_state(
    state: &mut StateParts<Tensor>,
    directions: usize,
) -> Result<impl Iterator<Item = StateParts<MatMut<'_>>>> {
    let parts = state.as_mut().try_map(|part| Ok(part.matrix_mut(1)?.split_cols(directions)))?;
    Ok(parts.hidden.zip(parts.cell).map(|(hidden, cell)| StateParts { hidden, cell }))
}

impl Call {
    fn direction(&self, index: usize, threads: Threads) -> Result<Direction<'_>> {
        let (layer, reverse) = (index / self.directions, index % self.directions == 1);
        let inputs =
            if layer == 0 { self.shape.inputs } else { self.directions * self.shape.outputs };
        let shape = LayerShape {
            inputs,
            has_raw_inputs: self.shape.has_raw_inputs && layer == 0,
            ..self.shape
        };
        Ok(Direction {
            shape,
            steps: Steps { offsets: &self.order.step_offsets, reverse },
            parameters: cpu_parameters(shape, &self.weights[index].map(|weight| weight))?,
            masks: self.masks.try_map(|mask| self.columns_of(index, mask))?,
            threads,
            cut: None,
        })
    }

    /// One direction's columns of a matrix that has the directions side by side.
    fn columns_of<'a>(&self, direction: usize, matrix: &'a Tensor) -> Result<Mat<'a>> {
        let cols = matrix.shape()[1] / self.directions;
        Ok(matrix.matrix(1)?.col_block(direction * cols..(direction + 1) * cols))
    }

    /// A state or its gradient by falling length, with zeros for what is not given.
    fn sorted(&self, state: &LayerState) -> Result<StateParts<Tensor>> {
        let order = &self.order.sorted;
        state.as_ref().zip(self.shape.state_widths()).try_map(|(part, width)| match part {
            Some(part) => gather(&part.moved_to(HOST)?, order, 0.0),
            None => Tensor::zeros(&[order.len(), self.directions * width]),
        })
    }

    fn unsorted(&self, state: &StateParts<Tensor>) -> Result<LayerState> {
        state.as_ref().try_map(|part| {
            (part.shape()[1] > 0).then(|| gather(part, &self.order.unsorted, 0.0)).transpose()
        })
    }

    /// All the threads work on one direction's term and then on the other's, since both go to the
    /// same elements.
    fn input_gradient(&self, shape: &[usize], slots: Vec<MatBuf>) -> Result<Tensor> {
        let mut d_input = Tensor::unfilled(HOST, shape)?;
        for (index, slots) in slots.into_iter().enumerate() {
            let direction = self.direction(index, Threads::all())?;
            let start = if index == 0 { Start::Zero } else { Start::Output };
            cpu::add_input_gradient(&direction, slots.view(), d_input.matrix_mut(1)?, start)?;
        }
        Ok(d_input)
    }
}
