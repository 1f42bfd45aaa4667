//! States in PyTorch's layout, `[L·D, B, width]`.

use super::{Rnn, State};
use crate::error::ensure;
use crate::packed::{Floats, Plain};
use crate::{Error, Result, Tensor, ops};

impl Rnn {
    /// A state from PyTorch's `h_0` and, for an LSTM, `c_0`, each `[L·D, B, width]`.
    ///
    /// # Errors
    /// If they do not fit this network.
    pub fn state_from_stacked<X: Floats<Form = Plain>>(
        &self,
        hidden: &X,
        cell: Option<&X>,
    ) -> Result<State> {
        let hidden = self.unstack(&hidden.tensor())?;
        let cell = cell.map(|cell| self.unstack(&cell.tensor())).transpose()?;
        let state = State::new(hidden, cell.unwrap_or_default());
        self.check_own(&state).map(|_| state)
    }

    /// PyTorch's `h_n`: `[L·D, B, P]`.
    ///
    /// # Errors
    /// If the state does not fit this network, or the layers differ in width.
    pub fn stacked_hidden(&self, state: &State) -> Result<Tensor> {
        self.stack(state.hidden(), self.check_own(state)?)
    }

    /// PyTorch's `c_n`: `[L·D, B, H]`.
    ///
    /// # Errors
    /// Also if this is no LSTM.
    pub fn stacked_cell(&self, state: &State) -> Result<Tensor> {
        let cell = self.config.cell;
        ensure(
            cell.declaration().has_cell_state,
            "stacked_cell",
            "an LSTM",
            format_args!("{cell:?}"),
        )?;
        self.stack(state.cell(), self.check_own(state)?)
    }

    /// Returns B.
    fn check_own(&self, state: &State) -> Result<usize> {
        let batch = state.hidden().first().and_then(|hidden| hidden.shape().first());
        let batch = batch.copied().unwrap_or(0);
        self.config.check_state("stacked state", state, batch).map(|()| batch)
    }

    fn unstack(&self, stacked: &Tensor) -> Result<Vec<Tensor>> {
        let (batch, width) = match *stacked.shape() {
            [count, batch, width] if count == self.directions.len() => (batch, width),
            _ => {
                let expected = format!("[{}, B, width]", self.directions.len());
                return Err(Error::shape("stacked state", expected, stacked.shape()));
            }
        };
        let part = |index| ops::slice(stacked, 0, index..index + 1)?.reshape(&[batch, width]);
        let parts = (0..self.directions.len()).map(part).collect::<Result<Vec<_>>>()?;
        let layer = |parts: &[Tensor]| ops::concatenate(&Vec::from_iter(parts), 1);
        parts.chunks(self.config.directions()).map(layer).collect()
    }

    fn stack(&self, layers: &[Tensor], batch: usize) -> Result<Tensor> {
        let mut parts = Vec::new();
        for layer in layers {
            let width = layer.shape()[1] / self.config.directions();
            for start in (0..layer.shape()[1]).step_by(width) {
                parts
                    .push(ops::slice(layer, 1, start..start + width)?.reshape(&[1, batch, width])?);
            }
        }
        ops::concatenate(&Vec::from_iter(&parts), 0)
    }
}
