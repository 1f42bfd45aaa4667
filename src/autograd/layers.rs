//! Layers on the tape. Each is one entry, made of its own record.

use super::{Operand, Tape, Var};
use crate::error::check_probability;
use crate::indices::Indices;
use crate::packed::{Arrangement, Flags, Form, Like, Packing, Padding, Plain, Ragged, RowMap};
use crate::rnn::{Draws, RnnOutput, flags_of};
use crate::{Conv1d, Dropout, LayerNorm, LinearRef, Recorded, Result, Rnn, State, ops};

impl Tape {
    /// A [`Linear`](crate::Linear) layer on the last axis.
    pub fn linear<'a, X: Operand>(
        &self,
        layer: impl Into<LinearRef<'a>>,
        x: &X,
    ) -> Result<Like<X, Var>> {
        let (layer, input) = (layer.into(), self.take("linear", x)?);
        layer.output_shape(input.shape(), x.form())?;
        if !self.is_recording() {
            return Ok(x
                .form()
                .wrap(self.record(false, layer.forward(&input.tensor)?, |_, _| Ok(()))));
        }
        let Recorded { output, record } = layer.forward_train(&input.tensor)?;
        let source = input.source;
        let wants_input = input.wants_gradient();
        Ok(x.form().wrap(self.record(true, output, move |d, flow| {
            if !wants_input {
                return record.backward_params(&d, flow.gradients);
            }
            let d_input = record.backward(&d, flow.gradients)?;
            flow.add(source, || Ok(d_input))
        })))
    }

    /// Layer normalisation over the last axis.
    pub fn layer_norm<X: Operand>(&self, layer: &LayerNorm, x: &X) -> Result<Like<X, Var>> {
        let input = self.take("layer_norm", x)?;
        let output = layer.apply(&input.tensor, x.form().sequences().is_some())?;
        let (weight, bias, epsilon) = (layer.weight.var(), layer.bias.var(), layer.epsilon);
        let wanted = [&input, &weight, &bias].into_iter().any(Var::wants_gradient);
        Ok(x.form().wrap(self.record(wanted, output, move |d, flow| {
            let gradients = ops::layer_norm_backward(d, &input.tensor, &weight.tensor, epsilon)?;
            flow.add_each([input.source, weight.source, bias.source], gradients)
        })))
    }

    /// A [`Conv1d`] along each sequence.
    pub fn conv1d<L: Arrangement>(
        &self,
        layer: &Conv1d,
        x: &impl Operand<Form = L>,
    ) -> Result<Ragged<Var, L>> {
        let input = self.take("conv1d", x)?;
        let Recorded { output, record } = layer.run(&input.tensor, x.form())?;
        let (source, weight, bias) =
            (input.source, layer.weight().var(), layer.bias().map(Var::from));
        output.map(|rows| {
            self.record(true, rows.clone(), move |d, flow| {
                flow.add(source, || record.input_gradient(&d))?;
                flow.add(weight.source, || record.weight_gradient(&d))?;
                bias.map_or(Ok(()), |bias| flow.add(bias.source, || ops::sum_to(d, bias.shape())))
            })
        })
    }

    /// Element-wise dropout with probability `p`, if this tape has dropout on.
    pub fn dropout<X: Operand>(&self, x: &X, p: f32) -> Result<Like<X, Var>> {
        check_probability("dropout", p)?;
        let mask = self.with_rng(|rng| rng.filter(|_| p > 0.0).map(|rng| Dropout::new(p, rng)));
        Ok(x.form().wrap(self.masked(x, mask.transpose()?)?))
    }

    /// Locked (variational) dropout: each sequence has one mask for all its steps.
    pub fn locked_dropout<L: Arrangement>(
        &self,
        x: &impl Operand<Form = L>,
        p: f32,
    ) -> Result<Ragged<Var, L>> {
        check_probability("locked_dropout", p)?;
        let mask = self
            .with_rng(|rng| rng.filter(|_| p > 0.0).map(|rng| Dropout::locked(p, x.form(), rng)));
        Ok(Ragged::trusted(self.masked(x, mask.transpose()?)?, x.form().clone()))
    }

    fn masked(&self, x: &impl Operand, mask: Option<Dropout>) -> Result<Var> {
        let input = self.take("dropout", x)?;
        let Some(mask) = mask else { return Ok(input) };
        Ok(self.record_unary(&input, mask.apply(&input.tensor)?, move |d| mask.apply(&d)))
    }

    /// A recurrent network on a pack. See [`Rnn::forward`].
    pub fn rnn(
        &self,
        rnn: &Rnn,
        x: &impl Operand<Form = Packing>,
        initial: Option<&State<Var>>,
    ) -> Result<RnnOutput<Packing, Var>> {
        self.with_rng(|rng| self.record_rnn(rnn, x, &[], initial, Draws::whole(rng)))
    }

    /// A recurrent network whose state restarts at the flagged tokens. See [`Rnn::forward_with_resets`].
    /// Locked and state dropout draw new masks after each reset.
    pub fn rnn_with_resets(
        &self,
        rnn: &Rnn,
        x: &impl Operand<Form = Packing>,
        resets: &impl Flags<Form = Packing>,
        initial: Option<&State<Var>>,
    ) -> Result<RnnOutput<Packing, Var>> {
        let resets = flags_of(resets, x.form())?;
        self.with_rng(|rng| self.record_rnn(rnn, x, &resets, initial, Draws::whole(rng)))
    }

    fn record_rnn(
        &self,
        rnn: &Rnn,
        x: &impl Operand<Form = Packing>,
        resets: &[bool],
        initial: Option<&State<Var>>,
        draws: Draws,
    ) -> Result<RnnOutput<Packing, Var>> {
        let input = self.take("rnn", x)?;
        let packing = x.form();
        let save = self.is_recording();
        let sources = initial
            .map(|state| state.try_map(|part| self.take("rnn", part).map(|part| part.source)))
            .transpose()?;
        let initial = initial.map(State::value);
        let wants_input = input.wants_gradient();
        let source = input.source;
        let Recorded { output, record } =
            rnn.run_with_resets(input.tensor, packing, resets, initial.as_ref(), draws, save)?;
        // The entry's results are the state's parts, the output, and then any cell states.
        let steps = [Some(output.output()), output.cells()].into_iter().flatten().map(Ragged::data);
        let results = output.state().parts().chain(steps).cloned().collect();
        let outline = output.state().map(|_| ());
        let mut results = self
            .record_all(true, results, move |d, flow| {
                let mut d = d.into_iter();
                let d_state = outline.map(|()| d.next().flatten());
                let d_output = d.next().flatten();
                let record = match d.next().flatten() {
                    Some(d_cells) => record.with_cell_gradient(d_cells),
                    None => record,
                };
                let (d_input, d_initial) =
                    record.backward_some(d_output, &d_state, wants_input, flow.gradients)?;
                if let Some(d_input) = d_input {
                    flow.add(source, || Ok(d_input))?;
                }
                for (&source, d) in sources.iter().flat_map(State::parts).zip(d_initial.parts()) {
                    flow.add(source, || Ok(d.clone()))?;
                }
                Ok(())
            })
            .into_iter();
        let mut next = || results.next().expect("one result for each tensor");
        let state = output.state().map(|_| next());
        Ok(RnnOutput::new(
            packing.wrap(next()),
            output.cells().map(|_| packing.wrap(next())),
            state,
        ))
    }

    /// A recurrent network on a padded batch. See [`Rnn::forward_padded`].
    pub fn rnn_padded(
        &self,
        rnn: &Rnn,
        padded: &impl Operand<Form = Plain>,
        lengths: &[usize],
        padding: impl Into<Padding>,
        initial: Option<&State<Var>>,
    ) -> Result<RnnOutput<Plain, Var>> {
        let padded = padded.var();
        let padding = padding.into().fitted(padded.shape(), lengths)?;
        let input = self.pack_padded(&padded, lengths, padding)?;
        let pad = RowMap::pad(input.arrangement(), padding)?;
        self.rnn(rnn, &input, initial)?.map_steps(|steps| self.move_rows("rnn", steps, &pad))
    }

    /// One step of a network with one direction, on `[B, I]`: PyTorch's `LSTMCell` and its kin.
    ///
    /// With dropout on, a loop of these calls gives what one call of [`Self::rnn`] would. So locked,
    /// state and weight dropout keep one mask for all of a network's steps on one tape, while ordinary
    /// dropout and zoneout differ from token to token. A row keeps its masks when the state goes
    /// through [`Self::slice`] or [`Self::select_rows`].
    pub fn rnn_step(
        &self,
        rnn: &Rnn,
        x: &impl Operand<Form = Plain>,
        state: Option<&State<Var>>,
    ) -> Result<RnnOutput<Plain, Var>> {
        rnn.check_steppable()?;
        let x = x.var();
        let &[batch, _] = x.shape() else {
            return Err(crate::Error::shape("rnn_step: input", "[B, I]", x.shape()));
        };
        let batch_sizes: &[usize] = if batch > 0 { &[batch] } else { &[] };
        let x = Packing::new(batch_sizes, None)?.wrap(x);
        let (stepped, sequences) = match self.masks().as_mut() {
            Some(masks) => {
                let sequences =
                    sequences_in(state, batch).unwrap_or_else(|| masks.sequences_of(batch));
                let run = |draws: Draws| self.record_rnn(rnn, &x, &[], state, draws);
                (masks.step(rnn.id(), &sequences, run)?, Some(sequences))
            }
            None => (self.record_rnn(rnn, &x, &[], state, Draws::whole(None))?, None),
        };
        Ok(RnnOutput::new(
            stepped.output().data().clone(),
            stepped.cells().map(|cells| cells.data().clone()),
            stepped.state().map(|part| Var { sequences: sequences.clone(), ..part.clone() }),
        ))
    }
}

/// The sequence of each row, if an earlier step made this state.
fn sequences_in(state: Option<&State<Var>>, rows: usize) -> Option<Indices> {
    state?.parts().find_map(|part| part.sequences.clone()).filter(|known| known.len() == rows)
}
