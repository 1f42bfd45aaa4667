//! The backward pass through a stack of layers.

use super::config::LockedDropout;
use super::episodes::Episodes;
use super::masks::Draws;
use super::stage::StageRecord;
use super::{RnnConfig, State};
use crate::error::{check_shape, ensure};
use crate::ops::recurrence::OutputGradients;
use crate::packed::{Packing, RowMap, Sequences};
use crate::{Dropout, Gradients, Result, Tensor};

/// What [`Rnn::forward_train`](super::Rnn::forward_train) keeps for the backward pass.
pub struct RnnRecord {
    config: RnnConfig,
    packing: Packing,
    pub(super) stages: Vec<StageRecord>,
    /// A reverse network runs forwards on reversed sequences.
    reversal: Option<RowMap<Packing>>,
    /// The masks on each stage's input, and then on the output.
    masks: Vec<Vec<Dropout>>,
    d_cells: Option<Tensor>,
    /// With resets, the rest of the record is that of a pass over these.
    pub(super) episodes: Option<Episodes>,
}

/// The gradients of a recurrent network's inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RnnGradients {
    /// `[N, I]`: that of the input's data.
    pub input: Tensor,
    /// That of the initial state.
    pub initial_state: State,
}

impl RnnRecord {
    pub(super) fn new(config: &RnnConfig, packing: &Packing) -> Self {
        let reversal = config.reverse.then(|| RowMap::reverse(packing));
        let (config, packing) = (config.clone(), packing.clone());
        let (stages, masks) = (Vec::new(), Vec::new());
        Self { config, packing, reversal, stages, masks, d_cells: None, episodes: None }
    }

    /// From the caller's order of tokens to the one that the layers run in, or back.
    pub(super) fn reverse_if_needed(&self, rows: Tensor) -> Result<Tensor> {
        reverse_if_needed(self.reversal.as_ref(), rows)
    }

    /// Draws and applies the masks below layer `index`.
    pub(super) fn drop_out(
        &mut self,
        index: usize,
        x: Tensor,
        draws: &mut Draws,
    ) -> Result<Tensor> {
        let LockedDropout { input, between_layers, output } = self.config.locked_dropout;
        let (each, locked) = match index {
            0 => (0.0, input),
            _ if index == self.config.layers() => (0.0, output),
            _ => (self.config.dropout, between_layers),
        };
        let mut masks = Vec::from_iter(draws.for_each_token(each));
        masks.extend(draws.for_each_sequence(locked, &self.packing));
        let x = apply(&masks, x);
        self.masks.push(masks);
        x
    }

    /// Gives the backward pass the `[N, D·H]` gradient of [`RnnOutput::cells`](super::RnnOutput::cells).
    #[must_use]
    pub fn with_cell_gradient(self, d_cells: Tensor) -> Self {
        Self { d_cells: Some(d_cells), ..self }
    }

    /// Adds the parameters' gradients to `gradients`, given that of the output's data, `[N, D·P]`, and
    /// that of the final state. `None` stands for zeros.
    ///
    /// # Errors
    /// If a gradient has the wrong shape.
    pub fn backward(
        self,
        d_output: Option<&Tensor>,
        d_state: Option<&State>,
        gradients: &mut Gradients,
    ) -> Result<RnnGradients> {
        let (input, initial_state) =
            self.backward_checked(d_output.cloned(), d_state, true, gradients)?;
        Ok(RnnGradients { input: input.expect("it was wanted"), initial_state })
    }

    /// As [`Self::backward`], but the input's gradient may be left out unless `wants_input`.
    pub(crate) fn backward_checked(
        self,
        d_output: Option<Tensor>,
        d_state: Option<&State>,
        wants_input: bool,
        gradients: &mut Gradients,
    ) -> Result<(Option<Tensor>, State)> {
        if let Some(d_state) = d_state {
            let batch =
                self.episodes.as_ref().map_or(self.packing.lengths().len(), |own| own.batch);
            self.config.check_state("rnn: d_state", d_state, batch)?;
        }
        self.backward_some(d_output, &State::optional(d_state), wants_input, gradients)
    }

    /// As [`Self::backward_checked`], where any part of the state's gradient may be missing.
    pub(crate) fn backward_some(
        mut self,
        d: Option<Tensor>,
        d_state: &State<Option<Tensor>>,
        wants_input: bool,
        gradients: &mut Gradients,
    ) -> Result<(Option<Tensor>, State)> {
        self.check_gradients(d.as_ref())?;
        let Some(Episodes { tokens, initial_state, final_state, .. }) = self.episodes.take() else {
            return self.through_layers(d, d_state, wants_input, gradients);
        };
        let split = |rows: Option<Tensor>| rows.map(|rows| tokens.split(&rows)).transpose();
        let d_state = d_state
            .try_map(|part| part.as_ref().map(|part| final_state.split(part)).transpose())?;
        self.d_cells = split(self.d_cells.take())?;
        let (d_input, d_initial) =
            self.through_layers(split(d)?, &d_state, wants_input, gradients)?;
        Ok((d_input.map(|d| tokens.join(&d)).transpose()?, initial_state.join(&d_initial)?))
    }

    fn check_gradients(&self, d_output: Option<&Tensor>) -> Result<()> {
        let Self { config, packing, d_cells, .. } = self;
        let (tokens, top) = (packing.row_count(), config.layers() - 1);
        if let Some(d) = d_output {
            check_shape("rnn: d_output", d.shape(), &[tokens, config.output_size()])?;
        }
        if let Some(d_cells) = d_cells {
            ensure(
                config.keep_cells,
                "rnn: d_cells",
                "a network built with keep_cells",
                "one without",
            )?;
            check_shape(
                "rnn: d_cells",
                d_cells.shape(),
                &[tokens, config.directions() * config.units(top)],
            )?;
        }
        Ok(())
    }

    fn through_layers(
        self,
        mut d: Option<Tensor>,
        d_state: &State<Option<Tensor>>,
        wants_input: bool,
        gradients: &mut Gradients,
    ) -> Result<(Option<Tensor>, State)> {
        let Self { config, reversal, stages, masks, mut d_cells, .. } = self;
        let in_other_order = |rows: Option<Tensor>| {
            rows.map(|rows| reverse_if_needed(reversal.as_ref(), rows)).transpose()
        };
        (d, d_cells) = (in_other_order(d)?, in_other_order(d_cells)?);
        let d_final = d_state.by_layer(config.layers());
        let mut d_initial = Vec::new();
        for (index, stage) in stages.into_iter().enumerate().rev() {
            d = d.map(|d| apply(&masks[index + 1], d)).transpose()?;
            // Only the top stage gives its cell states.
            let cells = d_cells.take();
            let states = &d_final[stage.layers.clone()];
            let d_outputs = OutputGradients { output: d.as_ref(), cells: cells.as_ref(), states };
            let d_inputs = stage.backward(d_outputs, wants_input || index > 0, gradients)?;
            d = d_inputs.input;
            d_initial.push(d_inputs.states);
        }
        let mut state = State::default();
        for layer in d_initial.into_iter().rev().flatten() {
            state.push(layer);
        }
        Ok((in_other_order(d.map(|d| apply(&masks[0], d)).transpose()?)?, state))
    }
}

fn reverse_if_needed(reversal: Option<&RowMap<Packing>>, rows: Tensor) -> Result<Tensor> {
    match reversal {
        Some(reversal) => reversal.apply(&rows, 0.0),
        None => Ok(rows),
    }
}

fn apply(masks: &[Dropout], x: Tensor) -> Result<Tensor> {
    masks.iter().try_fold(x, |x, mask| mask.apply(&x))
}

impl std::fmt::Debug for RnnRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("RnnRecord").field("config", &self.config).finish_non_exhaustive()
    }
}
