//! A stack of layers, and its forward pass.

use super::masks::Draws;
use super::stage::Stage;
use super::{Cell, RnnConfig, RnnOutput, RnnRecord, State};
use crate::cell::WEIGHT_IH;
use crate::device::{Backend, RecurrentNeeds};
use crate::error::check_shape;
use crate::layer_shape::PerParameter;
use crate::ops::recurrence::suits_pipeline;
use crate::packed::{Floats, Form, Packing, Padding, Plain, RowMap, Sequences};
use crate::param::keep_only_int8;
use crate::{
    Device, Module, PackedSequence, Param, Precision, Recorded, Result, Rng, Tensor, Weights,
};

/// A stack of recurrent layers, as PyTorch's `nn.LSTM`, `nn.GRU` and `nn.RNN`.
///
/// Its parameters are PyTorch's: `weight_ih_l0`, `[G·H, I]`; `weight_hh_l0`, `[G·H, P]`; `bias_ih_l0`
/// and `bias_hh_l0`, `[G·H]`; `weight_hr_l0`, `[P, H]`; and so on for each layer, with `_reverse` for
/// the second direction. The layer-norm cells add `gain_ih_l0` and `gain_hh_l0`, `[G·H]`, and their LSTM
/// `gain_cell_l0` and `bias_cell_l0`, `[H]`.
///
/// ```
/// use packrnn::{Cell, Layout, Rng, Rnn, ndarray::Array3, pack_padded};
///
/// let lstm = Rnn::builder(Cell::Lstm, 8, 16).bidirectional(true).build(&mut Rng::new(1))?;
/// let input = pack_padded(&Array3::<f32>::ones((3, 5, 8)), &[5, 0, 2], Layout::BatchFirst)?;
/// let encoded = lstm.forward(&input, None)?;
/// assert_eq!(encoded.output().data().shape(), [7, 32]);
/// assert_eq!(encoded.last().shape(), [3, 32]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rnn {
    pub(super) config: RnnConfig,
    /// By layer, and then by direction.
    pub(super) directions: Vec<PerParameter<Param>>,
}

impl Rnn {
    /// Starts a one-layer, one-direction network with biases.
    pub fn builder(cell: Cell, input_size: usize, hidden_size: usize) -> RnnConfig {
        RnnConfig::new(cell, input_size, hidden_size)
    }

    /// A network with the sizes, layers, directions, bias and projection that `weights` have. They
    /// may also be those of PyTorch's `LSTMCell`, `GRUCell` or `RNNCell`.
    ///
    /// # Errors
    /// As [`Module::load_weights`].
    pub fn from_weights(cell: Cell, weights: &Weights) -> Result<Self> {
        RnnConfig::infer(cell, weights)?.build_from(weights)
    }

    /// The same network on `device`, for inference alone. In [int8](crate::Precision::Int8) it keeps no
    /// f32 copy of the weights that it has rounded, so reading, saving or moving those is an error. In
    /// other precisions this is [`Module::set_device`].
    ///
    /// ```
    /// use packrnn::{Cell, Device, Precision, Rng, Rnn};
    ///
    /// let int8 = Device::cpu().with_precision(Precision::Int8)?;
    /// let lstm = Rnn::builder(Cell::Lstm, 8, 16).build(&mut Rng::new(1))?.for_inference(&int8)?;
    /// assert_eq!(lstm.device().precision(), Precision::Int8);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not enough memory.
    pub fn for_inference(mut self, device: &Device) -> Result<Self> {
        self.set_device(device)?;
        if device.precision() == Precision::Int8 {
            // A pass over one token lays out each weight as every later pass needs it.
            let token = Tensor::zeros(&[1, self.config.input_size])?;
            self.forward(&PackedSequence::new(token, Packing::new(&[1], None)?)?, None)?;
            keep_only_int8(&mut self);
        }
        Ok(self)
    }

    /// Whether [int8](crate::Precision::Int8) leaves the first layer's input in f32. Raw features, such
    /// as a power spectrum, have heavy tails that a byte cannot hold. The default is true for up to 80
    /// inputs. Choose before [`Self::for_inference`], which may free the f32 weights.
    #[must_use]
    pub fn raw_inputs(mut self, raw_inputs: bool) -> Self {
        self.config.raw_inputs = raw_inputs;
        self
    }

    /// The sizes and options.
    pub fn config(&self) -> &RnnConfig {
        &self.config
    }

    /// Where the network runs. See [`Module::set_device`].
    pub fn device(&self) -> &Device {
        self.directions[0][WEIGHT_IH].device()
    }

    /// Why this network runs on the CPU although its device is [automatic](Device::auto), if it does.
    pub fn fallback_reason(&self) -> Option<String> {
        self.device().fallback_reason().map(String::from)
    }

    /// From `[N, I]` rows to `[N, D·P]`, starting from `initial` or from zeros. Dropout is off.
    ///
    /// # Errors
    /// If the input or the state has the wrong shape.
    pub fn forward(
        &self,
        input: &PackedSequence<impl Floats>,
        initial: Option<&State>,
    ) -> Result<RnnOutput<Packing>> {
        Ok(self
            .run(input.tensor(), input.arrangement(), initial, Draws::whole(None), false)?
            .output)
    }

    /// As [`Self::forward`], from a padded `[T, B, I]` or `[B, T, I]` batch to one padded with zeros.
    ///
    /// # Errors
    /// Also if there are not B lengths, or one exceeds T.
    pub fn forward_padded(
        &self,
        padded: &impl Floats<Form = Plain>,
        lengths: &[usize],
        padding: impl Into<Padding>,
        initial: Option<&State>,
    ) -> Result<RnnOutput<Plain>> {
        let padded = padded.tensor();
        let padding = padding.into().fitted(padded.shape(), lengths)?;
        let input = crate::pack_padded(&padded, lengths, padding)?;
        let pad = RowMap::pad(input.arrangement(), padding)?;
        self.forward(&input, initial)?.map_steps(|steps| pad.forward(steps.data()))
    }

    /// As [`Self::forward`], with a record for the backward pass, and dropout if given a generator.
    ///
    /// Use this to train without a [`Tape`](crate::Tape), when you have the output's gradient yourself.
    ///
    /// ```
    /// use packrnn::{Cell, Gradients, Layout, Optimizer, Rng, Rnn, Tensor, ndarray::Array3, pack_padded};
    ///
    /// let mut gru = Rnn::builder(Cell::Gru, 8, 16).build(&mut Rng::new(1))?;
    /// let input = pack_padded(&Array3::<f32>::ones((2, 5, 8)), &[5, 2], Layout::BatchFirst)?;
    ///
    /// let pass = gru.forward_train(&input, None, None)?;
    /// let output: &Tensor = pass.output.output().data();
    /// assert_eq!(output.shape(), [7, 16]); // [tokens, units]
    ///
    /// // If the loss is half the sum of the output's squares, the output is its own gradient.
    /// let mut gradients = Gradients::new();
    /// let backward = pass.record.backward(Some(output), None, &mut gradients)?;
    /// assert_eq!(backward.input.shape(), [7, 8]); // [tokens, inputs]
    /// Optimizer::sgd(0.1).step(&mut gru, &gradients)?;
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// Also in int8.
    pub fn forward_train(
        &self,
        input: &PackedSequence<impl Floats>,
        initial: Option<&State>,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<RnnOutput<Packing>, RnnRecord>> {
        self.run(input.tensor(), input.arrangement(), initial, Draws::whole(dropout), true)
    }

    /// The state that `None` stands for: zeros for `batch` sequences, on the network's device.
    ///
    /// # Errors
    /// If it would be too large.
    pub fn zero_state(&self, batch: usize) -> Result<State> {
        self.config.zero_state(self.device().location(), batch)
    }

    /// A number that no other network has.
    pub(crate) fn id(&self) -> u64 {
        self.directions[0][WEIGHT_IH].id()
    }

    pub(super) fn check_inputs(
        &self,
        input: &Tensor,
        packing: &Packing,
        initial: Option<&State>,
    ) -> Result<()> {
        check_shape("rnn: input", input.shape(), &[packing.row_count(), self.config.input_size])?;
        initial.map_or(Ok(()), |initial| {
            self.config.check_state("rnn: initial state", initial, packing.lengths().len())
        })
    }

    /// The record is empty unless `save`.
    pub(crate) fn run(
        &self,
        input: Tensor,
        packing: &Packing,
        initial: Option<&State>,
        mut draws: Draws,
        save: bool,
    ) -> Result<Recorded<RnnOutput<Packing>, RnnRecord>> {
        let config = &self.config;
        self.check_inputs(&input, packing, initial)?;
        if save {
            for (_, param) in self.directions.iter().flat_map(PerParameter::iter) {
                param.device().check_can_train()?;
            }
        }
        let initial = State::optional(initial).by_layer(config.layers());
        let needs = config.needs(packing);
        let backend = self.device().recurrent_backend(&needs)?;
        let per_stage = self.layers_per_stage(backend, &needs, draws.is_on(), save);

        let mut record = RnnRecord::new(config, packing);
        let (mut x, mut state, mut cells) =
            (record.reverse_if_needed(input.to_device(self.device())?)?, State::default(), None);
        for first in (0..config.layers()).step_by(per_stage) {
            x = record.drop_out(first, x, &mut draws)?;
            let (layers, count) = (first..first + per_stage, config.directions());
            let directions = &self.directions[layers.start * count..layers.end * count];
            let stage = Stage::new(config, layers, directions, packing, &mut draws)?;
            let (outputs, stage_record) = stage.forward(backend, x, &initial, save)?;
            (x, cells) = (outputs.output, outputs.cells);
            for layer in outputs.states {
                state.push(layer);
            }
            record.stages.extend(stage_record);
        }
        x = record.drop_out(config.layers(), x, &mut draws)?;
        let steps = |rows| record.reverse_if_needed(rows).map(|rows| packing.wrap(rows));
        let output = RnnOutput::new(steps(x)?, cells.map(steps).transpose()?, state);
        Ok(Recorded { output, record })
    }

    /// A backend may take all the layers at once, if they have one width and no mask lies between them.
    fn layers_per_stage(
        &self,
        backend: Backend,
        needs: &RecurrentNeeds,
        has_dropout: bool,
        save: bool,
    ) -> usize {
        let (config, layers) = (&self.config, self.config.layers());
        let has_one_width = (1..layers).all(|layer| config.units(layer) == config.units(0));
        let has_mask =
            has_dropout && (config.dropout > 0.0 || config.locked_dropout.between_layers > 0.0);
        let takes_all = match backend {
            Backend::Cudnn { most_layers, .. } => layers <= most_layers,
            Backend::Cpu => {
                let is_plain = !(save || has_dropout || needs.reaches_into_steps);
                is_plain
                    && needs.directions == 1
                    && suits_pipeline(
                        self.device(),
                        config.layer(0),
                        layers,
                        needs.steps,
                        needs.tokens,
                    )
            }
            Backend::GpuSteps(..) => false,
        };
        if has_one_width && !has_mask && takes_all { layers } else { 1 }
    }
}

impl Module for Rnn {
    fn params(&self) -> Vec<(String, &Param)> {
        let mut named = Vec::new();
        for (index, direction) in self.directions.iter().enumerate() {
            for (number, param) in direction.iter() {
                named.push((self.config.parameter_name(index, number), param));
            }
        }
        named
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        let mut named = Vec::new();
        for (index, direction) in self.directions.iter_mut().enumerate() {
            for (number, param) in direction.iter_mut() {
                named.push((self.config.parameter_name(index, number), param));
            }
        }
        named
    }
}
