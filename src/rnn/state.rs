//! Recurrent states, and what a pass returns.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::layer_shape::StateParts;
use crate::ops::recurrence::{LayerState, Stream};
use crate::packed::Form;
use crate::{Result, Tensor};

/// The state of a recurrent network: for each layer a hidden state, `[B, D·P]`, and for an LSTM a cell
/// state, `[B, D·H]`. Row `b` belongs to sequence `b` of your batch, and the directions lie side by
/// side, so a bidirectional encoder's state fits a decoder of twice its size.
///
/// For PyTorch's layout see [`Rnn::state_from_stacked`](super::Rnn::state_from_stacked).
/// `T` is [`Tensor`], or [`Var`](crate::Var) on a tape.
///
/// ```
/// use packrnn::{Cell, Layout, Rng, Rnn, ndarray::Array3, pack_padded};
///
/// let lstm = Rnn::builder(Cell::Lstm, 8, 16).num_layers(2).build(&mut Rng::new(1))?;
/// let window = pack_padded(&Array3::<f32>::ones((3, 5, 8)), &[5, 4, 2], Layout::BatchFirst)?;
///
/// let first = lstm.forward(&window, None)?;
/// let state = first.state();
/// assert_eq!(state.hidden().len(), 2); // one tensor for each layer
/// assert_eq!(state.hidden()[0].shape(), [3, 16]); // [sequences, units]
/// assert_eq!(lstm.stacked_hidden(state)?.shape(), [2, 3, 16]); // PyTorch's h_n
///
/// // The next window goes on where each sequence stopped.
/// let second = lstm.forward(&window, Some(state))?;
/// assert_ne!(second.last(), first.last());
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Serialize, Deserialize)]
pub struct State<T = Tensor> {
    pub(super) hidden: Vec<T>,
    pub(super) cell: Vec<T>,
    /// The buffers that [`Rnn::step`](super::Rnn::step) keeps from one step to the next.
    #[serde(skip)]
    pub(super) stream: Stream,
}

impl<T> State<T> {
    /// From each layer's hidden state and, for an LSTM, cell state. Shapes are checked on use.
    pub fn new(hidden: Vec<T>, cell: Vec<T>) -> Self {
        Self { hidden, cell, stream: Stream::default() }
    }

    /// Each layer's hidden state, from the bottom up.
    pub fn hidden(&self) -> &[T] {
        &self.hidden
    }

    /// Each layer's cell state. Only an LSTM has any.
    pub fn cell(&self) -> &[T] {
        &self.cell
    }

    /// The state made of `f` of each part, such as some of its rows.
    pub fn try_map<U, E>(&self, mut f: impl FnMut(&T) -> Result<U, E>) -> Result<State<U>, E> {
        let hidden = self.hidden.iter().map(&mut f).collect::<Result<_, E>>()?;
        Ok(State::new(hidden, self.cell.iter().map(f).collect::<Result<_, E>>()?))
    }

    pub(crate) fn map<U>(&self, mut f: impl FnMut(&T) -> U) -> State<U> {
        State::new(self.hidden.iter().map(&mut f).collect(), self.cell.iter().map(f).collect())
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &T> {
        self.hidden.iter().chain(&self.cell)
    }
}

impl State {
    /// Adds the next layer's parts.
    pub(crate) fn push(&mut self, layer: LayerState) {
        self.hidden.extend(layer.hidden);
        self.cell.extend(layer.cell);
    }
}

/// A state or a gradient whose missing parts stand for zeros.
impl State<Option<Tensor>> {
    pub(super) fn optional(state: Option<&State>) -> Self {
        state.map_or_else(Self::default, |state| state.map(|part| Some(part.clone())))
    }

    pub(super) fn by_layer(&self, layers: usize) -> Vec<LayerState> {
        let parts = StateParts { hidden: &self.hidden, cell: &self.cell };
        (0..layers).map(|layer| parts.map(|part| part.get(layer).cloned().flatten())).collect()
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new())
    }
}

impl<T: Clone> Clone for State<T> {
    fn clone(&self) -> Self {
        self.map(T::clone)
    }
}

impl<T: PartialEq> PartialEq for State<T> {
    fn eq(&self, other: &Self) -> bool {
        self.hidden == other.hidden && self.cell == other.cell
    }
}

impl<T: fmt::Debug> fmt::Debug for State<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("State").field("hidden", &self.hidden).field("cell", &self.cell).finish()
    }
}

/// What a recurrent network gives for a batch. Its steps are in the [`Form`] `F`: packed, or a padded array.
pub struct RnnOutput<F: Form, T = Tensor> {
    output: F::Of<T>,
    cells: Option<F::Of<T>>,
    state: State<T>,
}

impl<F: Form, T> RnnOutput<F, T> {
    pub(crate) fn new(output: F::Of<T>, cells: Option<F::Of<T>>, state: State<T>) -> Self {
        Self { output, cells, state }
    }

    /// The top layer's output for every token, `D·P` wide, forward direction first.
    pub fn output(&self) -> &F::Of<T> {
        &self.output
    }

    /// The top layer's cell state for every token, `D·H` wide, if the network
    /// [keeps them](super::RnnConfig::keep_cells).
    pub fn cells(&self) -> Option<&F::Of<T>> {
        self.cells.as_ref()
    }

    /// The final state. An empty sequence keeps its initial one.
    pub fn state(&self) -> &State<T> {
        &self.state
    }

    /// `[B, D·P]`: the top layer's final hidden state. That is the forward direction at each
    /// sequence's last token, beside the reverse direction at its first.
    pub fn last(&self) -> &T {
        self.state.hidden.last().expect("a network has a layer")
    }

    pub(crate) fn map_steps<G: Form>(
        self,
        mut f: impl FnMut(&F::Of<T>) -> Result<G::Of<T>>,
    ) -> Result<RnnOutput<G, T>> {
        Ok(RnnOutput::new(f(&self.output)?, self.cells.as_ref().map(f).transpose()?, self.state))
    }
}

impl<F: Form<Of<T>: Clone>, T: Clone> Clone for RnnOutput<F, T> {
    fn clone(&self) -> Self {
        Self::new(self.output.clone(), self.cells.clone(), self.state.clone())
    }
}

impl<F: Form<Of<T>: fmt::Debug>, T: fmt::Debug> fmt::Debug for RnnOutput<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("RnnOutput");
        fields
            .field("output", &self.output)
            .field("cells", &self.cells)
            .field("state", &self.state)
            .finish()
    }
}
