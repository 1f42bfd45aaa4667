//! Recurrent layers: LSTM, GRU and Elman, on ragged batches.
//!
//! Shapes use N for tokens, B sequences, I inputs, H hidden units, P the width of a direction's
//! output (H, or the projection's), D directions, L layers and G gates.

mod config;
mod direction;
#[cfg(feature = "cuda-unpinned")]
mod gpu;
mod init;
mod layer;
mod record;
mod stacked;
mod stage;
mod state;
mod step;

pub(crate) use config::MAX_LAYERS;
pub use config::RnnConfig;
pub use record::{RnnGradients, RnnRecord};
pub use state::{RnnOutput, State};

pub use crate::kernels::recurrence::Cell;

use crate::error::check_shape;
use crate::packed::{Floats, Form, Packing, Padding, Plain, RowMap, Sequences};
use crate::{Module, PackedSequence, Param, Recorded, Result, Rng, Tensor, Weights};
use direction::Direction;

/// A stack of recurrent layers, as PyTorch's `nn.LSTM`, `nn.GRU` and `nn.RNN`.
///
/// Its parameters are PyTorch's: `weight_ih_l0`, `[G·H, I]`; `weight_hh_l0`, `[G·H, P]`; `bias_ih_l0`
/// and `bias_hh_l0`, `[G·H]`; `weight_hr_l0`, `[P, H]`; and so on for each layer, with `_reverse` for
/// the second direction.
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
    config: RnnConfig,
    /// By layer, and then by direction.
    directions: Vec<Direction>,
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

    /// The sizes and options.
    pub fn config(&self) -> &RnnConfig {
        &self.config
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
        Ok(self.run(input.tensor(), input.arrangement(), initial, None, false)?.output)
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
    pub fn forward_train(
        &self,
        input: &PackedSequence<impl Floats>,
        initial: Option<&State>,
        dropout: Option<&mut Rng>,
    ) -> Result<Recorded<RnnOutput<Packing>, RnnRecord>> {
        self.run(input.tensor(), input.arrangement(), initial, dropout, true)
    }

    /// The state that `None` stands for: zeros for `batch` sequences.
    ///
    /// # Errors
    /// If it would be too large.
    pub fn zero_state(&self, batch: usize) -> Result<State> {
        self.config.zero_state(batch)
    }

    /// The record is empty unless `save`.
    pub(crate) fn run(
        &self,
        input: Tensor,
        packing: &Packing,
        initial: Option<&State>,
        mut rng: Option<&mut Rng>,
        save: bool,
    ) -> Result<Recorded<RnnOutput<Packing>, RnnRecord>> {
        let (config, batch) = (&self.config, packing.lengths().len());
        check_shape("rnn: input", input.shape(), &[packing.row_count(), config.input_size])?;
        initial.map_or(Ok(()), |state| config.check_state("rnn: initial state", state, batch))?;
        let mut record = RnnRecord::new(config, packing);
        let (mut x, mut state, mut cells) = (input, State::default(), None);
        let initial = State::optional(initial);
        for stage in self.stages(packing, rng.is_some())? {
            let first = stage.layers.start;
            x = record.drop_out(first, x, rng.as_deref_mut())?;
            let pass =
                self.run_stage(stage, packing.wrap(x), &initial, rng.as_deref_mut(), save)?;
            (x, cells) = (pass.output, pass.cells);
            pass.states.into_iter().for_each(|layer| state.push(layer));
            record.stages.extend(pass.record.map(|stage| (first, stage)));
        }
        x = record.drop_out(config.layers(), x, rng)?;
        let output = RnnOutput::new(packing.wrap(x), cells.map(|cells| packing.wrap(cells)), state);
        Ok(Recorded { output, record })
    }
}

impl Module for Rnn {
    fn params(&self) -> Vec<(String, &Param)> {
        self.config.name_params(self.directions.iter().map(Module::params))
    }

    fn params_mut(&mut self) -> Vec<(String, &mut Param)> {
        self.config.name_params(self.directions.iter_mut().map(Module::params_mut))
    }
}
