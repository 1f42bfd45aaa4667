//! One layer on the CPU, with its directions side by side.

use super::direction::{Direction, Traces};
use super::stage::{StagePass, StageRecord};
use super::state::LayerState;
use super::{Cell, RnnConfig};
use crate::error::check_size;
use crate::kernels::recurrence::{self, Backward, Forward, Masks, Saved, Walk, Workspace};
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

    fn walk(&self, direction: usize) -> Walk<'_> {
        Walk {
            cell: self.cell,
            units: self.units,
            width: self.width,
            offsets: self.packing.step_offsets(),
            reverse: direction == 1,
            threads: parallel::threads(),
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

    /// The input's gradient, from those of each direction's sums.
    fn d_input(&self, shape: &[usize], saved: Vec<Saved>) -> Result<Tensor> {
        let mut d_input = Tensor::build(shape, |_| ())?;
        for (index, (direction, saved)) in self.directions.iter().zip(saved).enumerate() {
            let d_sums = saved.slots.view().col_block(0..self.cell.gates() * self.units);
            let start = if index == 0 { Start::Zero } else { Start::Output };
            product(d_input.matrix_mut(1)?, start, d_sums, direction.weight_ih.panels()?);
        }
        Ok(d_input)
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
        let [hidden, memory] = &mut state;
        let states =
            hidden.matrix_mut(1)?.split_cols(count).zip(memory.matrix_mut(1)?.split_cols(count));
        let all_memories = cells.as_mut().map(|cells| cells.matrix_mut(1)).transpose()?;
        let mut memories = all_memories.into_iter().flat_map(|all| all.split_cols(count));
        let outputs =
            output.matrix_mut(1)?.split_cols(count).map(move |own| (own, memories.next()));
        let (x, parts) = (input.matrix(1)?, outputs.zip(states).enumerate().collect());
        let saved = parallel::side_by_side(parts, |(index, ((output, memories), state))| {
            let pass = self.directions[index].operands(self.cell, x, output, state.into())?;
            let (masks, from_zero) = (self.masks(index)?, initial[0].is_none());
            let (pass, mut space) =
                (Forward { masks, memories, from_zero, ..pass }, Workspace::default());
            recurrence::forward(self.walk(index), pass, &mut space, save);
            Ok(space.saved)
        });
        let saved = saved.into_iter().collect::<Result<_>>()?;
        let state = self.unsorted(&state)?;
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
        let mut d_state = layer.sorted(d_final)?;
        let [d_hidden, d_memory] = &mut d_state;
        let d_states = d_hidden
            .matrix_mut(1)?
            .split_cols(count)
            .zip(d_memory.matrix_mut(1)?.split_cols(count));
        let mut reverse = Gradients::new();
        let sums = saved.iter_mut().zip([&mut *gradients, &mut reverse]);
        let parts = sums.zip(d_states).enumerate().collect();
        let ends = parallel::side_by_side(parts, |(index, ((saved, gradients), d_state))| {
            let (direction, walk) = (&layer.directions[index], layer.walk(index));
            let states = [layer.half(&output, index)?, layer.half(&initial_hidden, index)?];
            let masks = layer.masks(index)?;
            let pass = Backward {
                weight_hh: direction.weight_hh.panels()?,
                weight_hr: direction.weight_hr.as_ref().map(Param::panels).transpose()?,
                masks,
                saved,
                states,
                d_output: layer.optional_half(d_output, index)?,
                d_memories: layer.optional_half(d_cells, index)?,
                d_hidden: d_state.0,
                d_memory: d_state.1,
            };
            let d_projected = recurrence::backward(walk, pass);
            let traces = Traces {
                saved,
                d_projected: d_projected.as_ref().map(|sheet| sheet.view()),
                input: input.matrix(1)?,
                states,
                state_mask: masks.state,
            };
            direction.add_gradients(walk, traces, gradients)
        });
        ends.into_iter().collect::<Result<()>>()?;
        gradients.accumulate(reverse)?;
        let d_input = wants_input.then(|| layer.d_input(input.shape(), saved)).transpose()?;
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
