//! One layer on the CPU, with its directions side by side.

use super::direction::{Direction, Traces};
use super::stage::{StagePass, StageRecord};
use super::state::LayerState;
use super::{Cell, RnnConfig};
use crate::error::check_size;
use crate::kernels::recurrence::{self, Backward, Masks, Saved, Walk, Workspace};
use crate::kernels::{Mask, Mat, Start, parallel, product};
use crate::packed::{Packing, Sequences};
use crate::param::Handle;
use crate::{Dropout, Gradients, Param, Result, Rng, Tensor};

/// A layer as one pass sees it: with that pass's packing and masks.
pub(super) struct Layer {
    cell: Cell,
    units: usize,
    width: usize,
    keep_cells: bool,
    packing: Packing,
    directions: Vec<Direction>,
    dropped: Vec<DroppedWeight>,
    /// `[B, D·P]` in sorted order, `[N, D·P]` and `[N, D·H]`: see [`Masks`].
    masks: [Option<Tensor>; 3],
}

/// Weight drop. The pass runs on a masked copy of `weight_hh`, whose gradient goes to the original.
pub(super) struct DroppedWeight {
    original: Handle,
    copy: Param,
    mask: Dropout,
}

impl DroppedWeight {
    /// Puts a masked copy in the place of each direction's `weight_hh`, if there is weight drop.
    pub fn draw(directions: &mut [Direction], p: f32, rng: Option<&mut Rng>) -> Result<Vec<Self>> {
        let Some(rng) = rng.filter(|_| p > 0.0) else { return Ok(Vec::new()) };
        let replace = |direction: &mut Direction| {
            let (original, mask) = (direction.weight_hh.handle(), Dropout::new(p, rng)?);
            direction.weight_hh =
                direction.weight_hh.with_value(mask.apply(direction.weight_hh.value())?);
            Ok(Self { original, copy: direction.weight_hh.share(), mask })
        };
        directions.iter_mut().map(replace).collect()
    }

    pub fn backward(&self, gradients: &mut Gradients) -> Result<()> {
        gradients.flush_weight(self.copy.id())?;
        match self.original.zip(gradients.take_dense(self.copy.id(), self.copy.shape())?) {
            Some((id, d)) => {
                gradients.add_by_id(id, crate::param::Gradient::Dense(self.mask.apply(&d)?))
            }
            None => Ok(()),
        }
    }
}

pub(super) struct LayerRecord {
    layer: Layer,
    input: Tensor,
    output: Tensor,
    /// In sorted order.
    initial_hidden: Tensor,
    saved: Vec<Saved>,
}

impl Layer {
    pub fn new(
        config: &RnnConfig,
        index: usize,
        directions: &[Direction],
        packing: &Packing,
        mut rng: Option<&mut Rng>,
    ) -> Result<Self> {
        let units = config.units(index);
        let width = config.width(index);
        let tokens = packing.row_count();
        check_size(
            "rnn: activations",
            &[tokens.max(packing.lengths().len()), config.cell.slots(), units],
        )?;
        let mut directions: Vec<_> = directions.iter().map(Direction::share).collect();
        let dropped =
            DroppedWeight::draw(&mut directions, config.weight_dropout, rng.as_deref_mut())?;
        let [hidden_cols, memory_cols] = [width, units].map(|cols| directions.len() * cols);
        let state_mask = match rng.as_deref_mut().filter(|_| config.state_dropout > 0.0) {
            Some(rng) => {
                let ones =
                    Tensor::build(&[packing.lengths().len(), hidden_cols], |ones| ones.fill(1.0))?;
                Some(reorder(
                    &Dropout::new(config.state_dropout, rng)?.apply(&ones)?,
                    packing.sorted_indices(),
                )?)
            }
            None => None,
        };
        let keep_hidden =
            zoneout_shares(config.zoneout[0], &[tokens, hidden_cols], rng.as_deref_mut())?;
        let keep_memory = zoneout_shares(config.zoneout[1], &[tokens, memory_cols], rng)?;
        Ok(Self {
            cell: config.cell,
            units,
            width,
            keep_cells: config.keep_cells && index + 1 == config.layers(),
            packing: packing.clone(),
            directions,
            dropped,
            masks: [state_mask, keep_hidden, keep_memory],
        })
    }

    /// Directions share the threads while their time loops run side by side.
    fn walk(&self, direction: usize) -> Walk<'_> {
        Walk {
            cell: self.cell,
            units: self.units,
            width: self.width,
            offsets: self.packing.step_offsets(),
            reverse: direction == 1,
            threads: parallel::part(parallel::threads(), 1, self.directions.len(), direction)
                .len()
                .max(1),
        }
    }

    /// One direction's columns of a `[.., D·cols]` tensor.
    fn half<'a>(&self, tensor: &'a Tensor, direction: usize) -> Result<Mat<'a>> {
        let cols = tensor.shape()[1] / self.directions.len();
        Ok(tensor.matrix(1)?.col_block(direction * cols..(direction + 1) * cols))
    }

    fn optional_half<'a>(
        &self,
        tensor: Option<&'a Tensor>,
        direction: usize,
    ) -> Result<Option<Mat<'a>>> {
        tensor.map(|tensor| self.half(tensor, direction)).transpose()
    }

    fn masks(&self, direction: usize) -> Result<Masks<'_>> {
        let [state, keep_hidden, keep_memory] =
            self.masks.each_ref().map(|mask| self.optional_half(mask.as_ref(), direction));
        Ok(Masks { state: state?, keep_hidden: keep_hidden?, keep_memory: keep_memory? })
    }

    /// A state or its gradient in sorted order, with zeros for what is not given.
    fn sorted(&self, parts: [Option<&Tensor>; 2]) -> Result<[Tensor; 2]> {
        let order = self.packing.sorted_indices();
        let sort = |part: Option<&Tensor>, cols: usize| match part {
            Some(part) => reorder(part, order),
            None => Tensor::zeros(&[order.len(), self.directions.len() * cols]),
        };
        Ok([
            sort(parts[0], self.width)?,
            sort(parts[1], if self.cell.has_memory() { self.units } else { 0 })?,
        ])
    }

    fn unsorted(&self, [hidden, memory]: &[Tensor; 2]) -> Result<LayerState> {
        let order = self.packing.unsorted_indices();
        Ok((
            reorder(hidden, order)?,
            self.cell.has_memory().then(|| reorder(memory, order)).transpose()?,
        ))
    }

    pub fn forward(
        self,
        input: Tensor,
        initial: [Option<&Tensor>; 2],
        save: bool,
    ) -> Result<StagePass> {
        let (tokens, count) = (self.packing.row_count(), self.directions.len());
        let mut state = self.sorted(initial)?;
        let initial_hidden = save.then(|| state[0].clone());
        let mut output = Tensor::build(&[tokens, count * self.width], |_| ())?;
        let mut cells = self
            .keep_cells
            .then(|| Tensor::build(&[tokens, count * self.units], |_| ()))
            .transpose()?;
        let mut spaces: Vec<_> = (0..count).map(|_| Workspace::default()).collect();
        let [hidden, memory] = &mut state;
        let mut passes = Vec::new();
        let states =
            hidden.matrix_mut(1)?.split_cols(count).zip(memory.matrix_mut(1)?.split_cols(count));
        let all_memories = cells.as_mut().map(|cells| cells.matrix_mut(1)).transpose()?;
        let mut memories = all_memories.map(|all| all.split_cols(count));
        for (index, (output, (hidden, memory))) in
            output.matrix_mut(1)?.split_cols(count).zip(states).enumerate()
        {
            let mut pass = self.directions[index].operands(
                self.cell,
                input.matrix(1)?,
                output,
                [hidden, memory],
            )?;
            pass.masks = self.masks(index)?;
            pass.memories = memories.as_mut().and_then(Iterator::next);
            passes.push((self.walk(index), pass));
        }
        parallel::for_items(passes.into_iter().zip(&mut spaces), |((walk, pass), space)| {
            recurrence::forward(walk, pass, space, save)
        });
        drop(memories);
        let state = self.unsorted(&state)?;
        let saved = spaces.into_iter().map(|space| space.saved).collect();
        let record = initial_hidden.map(|initial_hidden| LayerRecord {
            layer: self,
            input,
            output: output.clone(),
            initial_hidden,
            saved,
        });
        Ok(StagePass {
            output,
            cells,
            states: vec![state],
            record: record.map(|record| StageRecord::Cpu(Box::new(record))),
        })
    }
}

impl LayerRecord {
    /// From the gradients of the output and the cells, and of the final state, to those of the input,
    /// if wanted, and of the initial state.
    pub fn backward(
        self,
        [d_output, d_cells]: [Option<&Tensor>; 2],
        d_final: [Option<&Tensor>; 2],
        wants_input: bool,
        gradients: &mut Gradients,
    ) -> Result<(Option<Tensor>, LayerState)> {
        let Self { layer, input, output, initial_hidden, mut saved } = self;
        let count = layer.directions.len();
        let states = |index| {
            Ok::<_, crate::Error>([
                layer.half(&output, index)?,
                layer.half(&initial_hidden, index)?,
            ])
        };
        let mut d_state = layer.sorted(d_final)?;
        let [d_hidden, d_memory] = &mut d_state;
        let mut passes = Vec::new();
        let d_states = d_hidden
            .matrix_mut(1)?
            .split_cols(count)
            .zip(d_memory.matrix_mut(1)?.split_cols(count));
        for (index, (saved, (d_hidden, d_memory))) in saved.iter_mut().zip(d_states).enumerate() {
            let direction = &layer.directions[index];
            let pass = Backward {
                weight_hh: direction.weight_hh.panels()?,
                weight_hr: direction.weight_hr.as_ref().map(Param::panels).transpose()?,
                masks: layer.masks(index)?,
                saved,
                states: states(index)?,
                d_output: layer.optional_half(d_output, index)?,
                d_memories: layer.optional_half(d_cells, index)?,
                d_hidden,
                d_memory,
            };
            passes.push((layer.walk(index), pass));
        }
        let mut d_projected: Vec<_> = (0..count).map(|_| None).collect();
        parallel::for_items(passes.into_iter().zip(&mut d_projected), |((walk, pass), result)| {
            *result = recurrence::backward(walk, pass)
        });
        let mut d_input = wants_input.then(|| Tensor::build(input.shape(), |_| ())).transpose()?;
        for (index, (direction, saved)) in layer.directions.iter().zip(saved).enumerate() {
            if let Some(d_input) = &mut d_input {
                let d_sums = saved.slots.view().col_block(0..layer.cell.gates() * layer.units);
                let start = if index == 0 { Start::Zero } else { Start::Output };
                product(d_input.matrix_mut(1)?, start, d_sums, direction.weight_ih.panels()?);
            }
            let traces = Traces {
                saved: &saved,
                d_projected: d_projected[index].as_ref().map(|sheet| sheet.view()),
                input: input.matrix(1)?,
                states: states(index)?,
                state_mask: layer.masks(index)?.state,
            };
            direction.add_gradients(layer.walk(index), traces, gradients)?;
        }
        layer.dropped.iter().try_for_each(|dropped| dropped.backward(gradients))?;
        Ok((d_input, layer.unsorted(&d_state)?))
    }
}

/// The rows of a matrix in the given order.
fn reorder(matrix: &Tensor, order: &[usize]) -> Result<Tensor> {
    let rows = matrix.matrix(1)?;
    Tensor::build_matrix(matrix.shape(), 1, |out| {
        parallel::for_rows(out, |row, out| out.copy_from_slice(rows.row(order[row])))
    })
}

/// How much of its old value each unit keeps: all or nothing in training, and otherwise `p`.
fn zoneout_shares(p: f32, shape: &[usize], rng: Option<&mut Rng>) -> Result<Option<Tensor>> {
    if p == 0.0 {
        return Ok(None);
    }
    let mask = rng.map(|rng| Mask::new(rng.bits(), p));
    let fill = |out: &mut [f32]| match mask {
        Some(mask) => mask.mark_dropped(out),
        None => out.fill(p),
    };
    Tensor::build(shape, fill).map(Some)
}
