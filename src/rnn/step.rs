//! One step at a time, for streams and decoders.

use ndarray::ArrayViewD;

use super::{Rnn, State};
use crate::error::{check_shape, ensure};
use crate::layer_shape::StateParts;
use crate::ops::recurrence::StreamLayer;
use crate::packed::{Arrangement, Floats, Packing, Plain};
use crate::{PackedSequence, Param, Result, Tensor};

impl Rnn {
    /// Advances `state` by one `[B, I]` input, and returns the `[B, P]` output. Dropout is off.
    ///
    /// The state keeps the step's buffers. For a single stream on a CPU the step runs on the calling
    /// thread and, after the first, allocates nothing, unless a clone of the last output is still alive.
    ///
    /// ```
    /// use packrnn::{Cell, Rng, Rnn, ndarray::array};
    ///
    /// let gru = Rnn::builder(Cell::Gru, 2, 8).build(&mut Rng::new(1))?;
    /// let mut state = gru.zero_state(1)?;
    /// for frame in [array![[0.5, 1.0]], array![[0.0, -1.0]]] {
    ///     assert_eq!(gru.step(&frame, &mut state)?.shape(), [1, 8]);
    /// }
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the network is bidirectional or reverse, or the input or the state has the wrong shape.
    pub fn step<'s>(
        &self,
        input: &impl Floats<Form = Plain>,
        state: &'s mut State,
    ) -> Result<&'s Tensor> {
        self.check_steppable()?;
        if self.device().location().is_some() {
            let input = input.tensor();
            let packing = Packing::from_lengths(&vec![1; self.check_step(input.shape(), state)?])?;
            *state =
                self.forward(&PackedSequence::new(input, packing)?, Some(state))?.state().clone();
        } else {
            input.with_view(|input| self.step_on_cpu(input, state))?;
        }
        Ok(&state.hidden[self.config.layers() - 1])
    }

    /// Returns B.
    fn check_step(&self, input: &[usize], state: &State) -> Result<usize> {
        let batch = input.first().copied().unwrap_or(1);
        check_shape("rnn: input", input, &[batch, self.config.input_size])?;
        self.config.check_state("rnn: state", state, batch).map(|()| batch)
    }

    fn step_on_cpu(&self, input: ArrayViewD<f32>, state: &mut State) -> Result<()> {
        self.check_step(input.shape(), state)?;
        let State { hidden, cell, stream } = state;
        stream.set_input(input)?;
        for (index, layer) in self.stream_layers().enumerate() {
            let (below, own) = hidden.split_at_mut(index);
            let own = StateParts { hidden: own.first_mut(), cell: cell.get_mut(index) };
            stream.step(&layer, below.last(), own)?;
        }
        Ok(())
    }

    /// The layers of a network that is [steppable](Self::check_steppable).
    pub(crate) fn stream_layers(&self) -> impl Iterator<Item = StreamLayer<'_>> + Clone {
        self.directions.iter().enumerate().map(|(layer, parameters)| StreamLayer {
            shape: self.config.layer(layer),
            weights: parameters.map(Param::weight),
            zoneout: self.config.zoneout,
        })
    }

    pub(crate) fn check_steppable(&self) -> Result<()> {
        ensure(
            !self.config.bidirectional,
            "a single step",
            "a network with one direction",
            "a bidirectional one",
        )?;
        ensure(
            !self.config.reverse,
            "a single step",
            "a network that runs forwards",
            "a reverse one",
        )
    }
}
