//! Passes in which the state restarts at given tokens.

use super::episodes::{Episodes, flags_of};
use super::masks::Draws;
use super::{Rnn, RnnOutput, RnnRecord, State};
use crate::packed::{Flags, Floats, Form, Packing};
use crate::{PackedSequence, Recorded, Result, Tensor};

impl Rnn {
    /// As [`Self::forward`], but the state becomes zeros just before each token whose flag is set. Flag
    /// the first token of each episode or document. [`Tape::rnn_with_resets`](crate::Tape::rnn_with_resets)
    /// trains in the same way.
    ///
    /// No state crosses a reset in either direction. The reverse direction starts again from zeros at
    /// the token before the flag. A flag on a sequence's first token drops the initial state of the
    /// direction that runs forwards.
    ///
    /// ```
    /// use packrnn::{Cell, PackedSequence, Rng, Rnn, ndarray::array};
    ///
    /// let gru = Rnn::builder(Cell::Gru, 1, 4).build(&mut Rng::new(1))?;
    /// let stream = PackedSequence::from_arrays(&[array![[1.0], [2.0], [3.0]]])?;
    /// let resets = PackedSequence::from_slices([[false, false, true]])?;
    /// let alone = PackedSequence::from_arrays(&[array![[3.0]]])?;
    /// assert_eq!(gru.forward_with_resets(&stream, &resets, None)?.last(), gru.forward(&alone, None)?.last());
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// Also unless `resets` is packed as the input is, with one flag for each token.
    pub fn forward_with_resets(
        &self,
        input: &PackedSequence<impl Floats>,
        resets: &impl Flags<Form = Packing>,
        initial: Option<&State>,
    ) -> Result<RnnOutput<Packing>> {
        let (packing, draws) = (input.arrangement(), Draws::whole(None));
        let resets = flags_of(resets, packing)?;
        Ok(self.run_with_resets(input.tensor(), packing, &resets, initial, draws, false)?.output)
    }

    /// As [`Self::run`]. `resets` has a flag for each row, or is empty.
    pub(crate) fn run_with_resets(
        &self,
        input: Tensor,
        packing: &Packing,
        resets: &[bool],
        initial: Option<&State>,
        draws: Draws,
        save: bool,
    ) -> Result<Recorded<RnnOutput<Packing>, RnnRecord>> {
        if !resets.contains(&true) {
            return self.run(input, packing, initial, draws, save);
        }
        self.check_inputs(&input, packing, initial)?;
        let episodes = Episodes::new(&self.config, packing, resets)?;
        let input = episodes.tokens.split(&input.to_device(self.device())?)?;
        let initial = initial.map(|state| state.try_map(|part| episodes.initial_state.split(part)));
        let Recorded { output, mut record } =
            self.run(input, &episodes.packing, initial.transpose()?.as_ref(), draws, save)?;

        let joined = |steps: &PackedSequence<Tensor>| {
            episodes.tokens.join(steps.data()).map(|rows| packing.wrap(rows))
        };
        let output = RnnOutput::new(
            joined(output.output())?,
            output.cells().map(joined).transpose()?,
            episodes.final_state.join(output.state())?,
        );
        record.episodes = Some(episodes);
        Ok(Recorded { output, record })
    }
}
