//! One step at a time, for streams and decoders.

use ndarray::{ArrayViewD, aview_mut1};

use super::{Rnn, State};
use crate::error::{check_shape, ensure};
use crate::kernels::recurrence::{Walk, Workspace, forward};
use crate::kernels::{MatMut, Sheet, parallel};
use crate::packed::{Arrangement, Floats, Packing, Plain};
use crate::{PackedSequence, Result, Tensor};

/// The buffers that a state keeps from one step to the next.
#[derive(Default)]
pub(super) struct Scratch {
    space: Workspace,
    input: Sheet,
    output: Sheet,
    /// Zoneout's shares of the hidden and the cell state.
    kept: [Sheet; 2],
}

impl Rnn {
    /// Advances `state` by one `[B, I]` input, and returns the `[B, P]` output. Dropout is off.
    ///
    /// The state keeps the step's buffers. For a single stream the step runs on the calling thread
    /// and, after the first, allocates nothing, unless a clone of the last output is still alive.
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
    /// If the network is bidirectional, or the input or the state has the wrong shape.
    pub fn step<'s>(
        &self,
        input: &impl Floats<Form = Plain>,
        state: &'s mut State,
    ) -> Result<&'s Tensor> {
        self.check_steppable()?;
        if self.device().gpu().is_some() {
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
        let (config, batch) = (&self.config, self.check_step(input.shape(), state)?);
        let State { hidden, cell, scratch: Scratch { space, input: copy, output, kept } } = state;
        copy.resize(batch, config.input_size);
        for (index, row) in input.rows().into_iter().enumerate() {
            aview_mut1(copy.view_mut().row(index)).assign(&row);
        }
        let threads = if batch == 1 { 1 } else { parallel::threads() };
        for (layer, direction) in self.directions.iter().enumerate() {
            let (units, width) = (config.units(layer), config.width(layer));
            let (below, own) = hidden.split_at_mut(layer);
            let x = below.last().map_or(Ok(copy.view()), |below| below.matrix(1))?;
            let memory = cell
                .get_mut(layer)
                .map_or(Ok(MatMut::new(&mut [], batch, 0)), |cell| cell.matrix_mut(1))?;
            output.resize(batch, width);
            let mut pass = direction.operands(
                config.cell,
                x,
                output.view_mut(),
                [own[0].matrix_mut(1)?, memory],
            )?;
            let mut shares = kept.iter_mut().zip(config.zoneout).zip([width, units]).map(
                |((sheet, p), cols)| {
                    (p > 0.0).then(|| {
                        sheet.resize(batch, cols);
                        sheet.view_mut().fill(p);
                        Sheet::view(sheet)
                    })
                },
            );
            pass.masks.keep_hidden = shares.next().flatten();
            pass.masks.keep_memory = shares.next().flatten();
            let walk = Walk {
                cell: config.cell,
                units,
                width,
                offsets: &[0, batch],
                reverse: false,
                threads,
            };
            forward(walk, pass, space, false);
        }
        Ok(())
    }

    pub(crate) fn check_steppable(&self) -> Result<()> {
        ensure(
            !self.config.bidirectional,
            "a single step",
            "a network with one direction",
            "a bidirectional one",
        )
    }
}
