//! The sizes and options of a recurrent network.

use super::{Cell, State};
use crate::cell::{BIAS_IH, Declaration, Kind};
use crate::device::{Location, RecurrentNeeds};
use crate::error::{check_positive, check_probability, check_shape, check_size, ensure};
use crate::layer_shape::{LayerShape, StateParts};
use crate::packed::{Packing, Sequences};
use crate::{Result, Tensor, ops};

/// The most layers in one stack.
pub(crate) const MAX_LAYERS: usize = 1024;
/// So few inputs are likely to be raw features, such as a spectrum's bands, and cost little in f32.
const MOST_RAW_FEATURES: usize = 80;

/// The sizes and options of an [`Rnn`](super::Rnn), from [`Rnn::builder`](super::Rnn::builder).
///
/// All kinds of dropout act only in training, and all probabilities start at 0.
#[derive(Clone, Debug, PartialEq)]
pub struct RnnConfig {
    pub(crate) cell: Cell,
    pub(crate) input_size: usize,
    /// One for each layer, or one for all of `num_layers`.
    hidden_sizes: Vec<usize>,
    num_layers: usize,
    pub(crate) proj_size: Option<usize>,
    pub(crate) bidirectional: bool,
    pub(crate) reverse: bool,
    pub(super) raw_inputs: bool,
    pub(crate) bias: bool,
    pub(crate) dropout: f32,
    pub(super) locked_dropout: LockedDropout,
    pub(crate) weight_dropout: f32,
    pub(crate) state_dropout: f32,
    pub(crate) zoneout: StateParts<f32>,
    pub(crate) keep_cells: bool,
    pub(super) forget_bias: Option<f32>,
    pub(super) orthogonal: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct LockedDropout {
    pub input: f32,
    pub between_layers: f32,
    pub output: f32,
}

impl RnnConfig {
    pub(super) fn new(cell: Cell, input_size: usize, hidden_size: usize) -> Self {
        Self {
            cell,
            input_size,
            hidden_sizes: vec![hidden_size],
            num_layers: 1,
            proj_size: None,
            bidirectional: false,
            reverse: false,
            raw_inputs: input_size <= MOST_RAW_FEATURES,
            bias: true,
            dropout: 0.0,
            locked_dropout: LockedDropout::default(),
            weight_dropout: 0.0,
            state_dropout: 0.0,
            zoneout: StateParts::default(),
            keep_cells: false,
            forget_bias: None,
            orthogonal: false,
        }
    }

    /// Stacks this many layers of the one hidden size.
    #[must_use]
    pub fn num_layers(self, num_layers: usize) -> Self {
        Self { num_layers, ..self }
    }

    /// Stacks one layer of each size, in place of the one hidden size.
    #[must_use]
    pub fn hidden_sizes(self, sizes: &[usize]) -> Self {
        Self { hidden_sizes: sizes.to_vec(), num_layers: sizes.len(), ..self }
    }

    /// Adds a reverse direction, which starts at each sequence's own last token.
    #[must_use]
    pub fn bidirectional(self, bidirectional: bool) -> Self {
        Self { bidirectional, ..self }
    }

    /// Runs the one direction from each sequence's last token to its first, as ONNX's `reverse` does.
    /// The outputs stay at their tokens' places, and the parameters keep their names.
    #[must_use]
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Whether the gates have biases. A layer-norm cell must have them.
    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Projects an LSTM's output to this width, which is below the hidden size. 0 means no projection.
    #[must_use]
    pub fn proj_size(self, size: usize) -> Self {
        Self { proj_size: (size > 0).then_some(size), ..self }
    }

    /// Element-wise dropout between layers, as in PyTorch.
    #[must_use]
    pub fn dropout(self, p: f32) -> Self {
        Self { dropout: p, ..self }
    }

    /// Locked (variational) dropout on the input: each sequence has one mask for all its steps.
    #[must_use]
    pub fn locked_input_dropout(mut self, p: f32) -> Self {
        self.locked_dropout.input = p;
        self
    }

    /// Locked dropout between layers.
    #[must_use]
    pub fn locked_hidden_dropout(mut self, p: f32) -> Self {
        self.locked_dropout.between_layers = p;
        self
    }

    /// Locked dropout on the output.
    #[must_use]
    pub fn locked_output_dropout(mut self, p: f32) -> Self {
        self.locked_dropout.output = p;
        self
    }

    /// Weight drop (DropConnect) on each `weight_hh`, with one mask for a whole pass.
    #[must_use]
    pub fn weight_dropout(self, p: f32) -> Self {
        Self { weight_dropout: p, ..self }
    }

    /// Variational dropout on the hidden state where it enters the recurrent product, with one mask
    /// for each sequence (Gal and Ghahramani 2016).
    #[must_use]
    pub fn state_dropout(self, p: f32) -> Self {
        Self { state_dropout: p, ..self }
    }

    /// Zoneout (Krueger et al. 2017): the probability that a unit of the hidden state keeps its old
    /// value for a step. Outside training it keeps that fraction of it.
    #[must_use]
    pub fn zoneout(self, p: f32) -> Self {
        Self { zoneout: StateParts { hidden: p, ..self.zoneout }, ..self }
    }

    /// Zoneout of an LSTM's cell state.
    #[must_use]
    pub fn cell_zoneout(self, p: f32) -> Self {
        Self { zoneout: StateParts { cell: p, ..self.zoneout }, ..self }
    }

    /// Has an LSTM give its top layer's cell state at every step: [`RnnOutput::cells`](super::RnnOutput::cells).
    #[must_use]
    pub fn keep_cells(self, keep_cells: bool) -> Self {
        Self { keep_cells, ..self }
    }

    /// Starts the two biases of an LSTM's forget gate, or of a GRU's update gate, at this sum.
    #[must_use]
    pub fn forget_bias(self, bias: f32) -> Self {
        Self { forget_bias: Some(bias), ..self }
    }

    /// Starts each gate's block of `weight_hh` with orthonormal columns.
    #[must_use]
    pub fn orthogonal(self, orthogonal: bool) -> Self {
        Self { orthogonal, ..self }
    }

    /// L, the count of layers.
    pub fn layers(&self) -> usize {
        self.num_layers
    }

    pub(crate) fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    /// H.
    pub(crate) fn units(&self, layer: usize) -> usize {
        self.hidden_sizes.get(layer).or(self.hidden_sizes.first()).copied().unwrap_or(0)
    }

    /// P.
    pub(crate) fn width(&self, layer: usize) -> usize {
        self.proj_size.unwrap_or(self.units(layer))
    }

    /// I.
    pub(crate) fn inputs(&self, layer: usize) -> usize {
        let below = layer.checked_sub(1);
        below.map_or(self.input_size, |below| self.directions().saturating_mul(self.width(below)))
    }

    /// The cell, with any projection.
    pub(super) fn declaration(&self) -> &'static Declaration {
        let plain = self.cell.declaration();
        plain.projected.filter(|_| self.proj_size.is_some()).unwrap_or(plain)
    }

    pub(super) fn layer(&self, layer: usize) -> LayerShape {
        let (inputs, units, width) = (self.inputs(layer), self.units(layer), self.width(layer));
        LayerShape {
            cell: self.declaration(),
            inputs,
            units,
            outputs: width,
            has_raw_inputs: self.raw_inputs && layer == 0,
        }
    }

    /// What a batch asks of a backend.
    pub(super) fn needs(&self, packing: &Packing) -> RecurrentNeeds {
        RecurrentNeeds {
            cell: self.cell,
            reaches_into_steps: self.state_dropout > 0.0
                || self.zoneout != StateParts::default()
                || self.keep_cells,
            steps: packing.batch_sizes().len(),
            tokens: packing.row_count(),
            inputs: self.input_size,
            units: self.hidden_sizes.iter().copied().max().unwrap_or(0),
            directions: self.directions(),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let layers = self.num_layers;
        let sizes = &self.hidden_sizes;
        let (cell, declared) = (self.cell, self.cell.declaration());
        ensure(
            (1..=MAX_LAYERS).contains(&layers),
            "num_layers",
            format_args!("1 to {MAX_LAYERS}"),
            layers,
        )?;
        ensure(
            [1, layers].contains(&sizes.len()),
            "num_layers",
            format_args!("one for each of {sizes:?}"),
            layers,
        )?;
        check_positive("input_size", self.input_size)?;
        ensure(!(self.reverse && self.bidirectional), "reverse", "one direction", "two")?;
        let mut weights = 0usize;
        for layer in 0..layers {
            let (units, projected) = (self.units(layer), self.proj_size.unwrap_or(0));
            check_positive("hidden_size", units)?;
            ensure(
                projected < units,
                "proj_size",
                format_args!("less than the hidden size {units}"),
                projected,
            )?;
            let cols = self.inputs(layer).saturating_add(self.width(layer));
            weights += check_size(
                "rnn: a layer's weights",
                &[self.directions(), declared.gates, units, cols],
            )?;
        }
        check_size("rnn: weights", &[weights])?;
        let LockedDropout { input, between_layers, output } = self.locked_dropout;
        let probabilities = [
            ("dropout", self.dropout),
            ("locked_input_dropout", input),
            ("locked_hidden_dropout", between_layers),
            ("locked_output_dropout", output),
            ("weight_dropout", self.weight_dropout),
            ("state_dropout", self.state_dropout),
            ("zoneout", self.zoneout.hidden),
            ("cell_zoneout", self.zoneout.cell),
        ];
        for (name, p) in probabilities {
            check_probability(name, p)?;
        }
        let only_for_lstm =
            |option, is_fine| ensure(is_fine, option, "an LSTM", format_args!("{cell:?}"));
        let can_project = self.proj_size.is_none() || declared.projected.is_some();
        ensure(can_project, "proj_size", "an LSTM without layer norm", format_args!("{cell:?}"))?;
        let has_optional_biases = declared.parameters[BIAS_IH].kind == Kind::Bias;
        ensure(self.bias || has_optional_biases, "bias", format_args!("true for {cell:?}"), false)?;
        only_for_lstm("cell_zoneout", self.zoneout.cell == 0.0 || declared.has_cell_state)?;
        only_for_lstm("keep_cells", !self.keep_cells || declared.has_cell_state)?;
        if let Some(bias) = self.forget_bias {
            let found = format!("{bias} for {cell:?} with bias = {}", self.bias);
            let fits = bias.is_finite() && self.bias && declared.forget_gate.is_some();
            ensure(fits, "forget_bias", "a finite number, for an LSTM or GRU with biases", found)?;
        }
        Ok(())
    }

    pub(super) fn zero_state(&self, location: Location, batch: usize) -> Result<State> {
        let zeros = |width: usize| ops::filled(location, &[batch, self.directions() * width], 0.0);
        let mut state = State::default();
        for layer in 0..self.layers() {
            let cell = self.declaration().has_cell_state.then(|| zeros(self.units(layer)));
            state.push(StateParts {
                hidden: Some(zeros(self.width(layer))?),
                cell: cell.transpose()?,
            });
        }
        Ok(state)
    }

    pub(crate) fn check_state(&self, argument: &str, state: &State, batch: usize) -> Result<()> {
        let (hidden, cell) = (state.hidden(), state.cell());
        let cells = if self.declaration().has_cell_state { self.layers() } else { 0 };
        ensure(
            (hidden.len(), cell.len()) == (self.layers(), cells),
            argument,
            format_args!("{} hidden and {cells} cell states", self.layers()),
            format_args!("{} and {}", hidden.len(), cell.len()),
        )?;
        let check = |part: &str, layer: usize, tensor: &Tensor, width: usize| {
            let argument = format_args!("{argument}, {part} of layer {layer}");
            check_shape(argument, tensor.shape(), &[batch, self.directions() * width])
        };
        for (layer, hidden) in hidden.iter().enumerate() {
            check("hidden", layer, hidden, self.width(layer))?;
        }
        for (layer, cell) in cell.iter().enumerate() {
            check("cell", layer, cell, self.units(layer))?;
        }
        Ok(())
    }

    /// PyTorch's name for a parameter. `direction` counts through the directions of all layers.
    pub(crate) fn parameter_name(&self, direction: usize, parameter: usize) -> String {
        let name = self.declaration().parameters[parameter].name;
        let suffix = if direction % self.directions() == 1 { "_reverse" } else { "" };
        format!("{name}_l{}{suffix}", direction / self.directions())
    }
}
