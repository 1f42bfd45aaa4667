//! Values on a tape, and what can stand for one.

use std::sync::Arc;

use crate::indices::Indices;
use crate::packed::{Arrangement, Batch, Data, Floats, Ragged, Sequences, plain_batch};
use crate::{Error, Gradients, Param, Result, State, Tensor};

/// Where a value's gradient goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Nowhere,
    Node(usize),
    Param(u64),
}

/// A value computed on a [`Tape`](super::Tape). Clones are cheap, and a value can be used any number of times.
///
/// One made from a [`Tensor`] is a constant, and one made from a `&`[`Param`] stands for that
/// parameter. Both can be used on any tape.
#[derive(Clone, Debug)]
pub struct Var {
    pub(super) tensor: Tensor,
    pub(super) source: Source,
    pub(super) tape: Option<u64>,
    /// In a state from `rnn_step`, the sequence of each row. It lets a row keep its locked dropout
    /// masks when a loop drops or reorders rows.
    pub(super) sequences: Option<Indices>,
    /// In per-token losses of a ragged batch and in element-wise functions of them, its arrangement.
    /// It lets arithmetic pair the two.
    pub(super) tokens: Option<Arc<dyn Sequences>>,
}

impl Var {
    pub(super) fn new(tensor: Tensor, source: Source, tape: Option<u64>) -> Self {
        Self { tensor, source, tape, sequences: None, tokens: None }
    }

    /// The numbers.
    pub fn value(&self) -> &Tensor {
        &self.tensor
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// The only element, such as a loss.
    ///
    /// # Errors
    /// If there is not exactly one.
    pub fn item(&self) -> Result<f32> {
        self.tensor.item()
    }

    /// The same numbers as a constant, through which no gradient flows. Any tape takes it.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self { tokens: self.tokens.clone(), ..self.tensor.clone().into() }
    }

    pub(super) fn wants_gradient(&self) -> bool {
        self.source != Source::Nowhere
    }
}

impl From<Tensor> for Var {
    fn from(tensor: Tensor) -> Self {
        Self::new(tensor, Source::Nowhere, None)
    }
}

impl From<&Param> for Var {
    fn from(param: &Param) -> Self {
        let source = param.handle().map_or(Source::Nowhere, Source::Param);
        Self::new(param.value().clone(), source, None)
    }
}

impl<L: Arrangement> Ragged<Var, L> {
    /// See [`Var::detach`].
    #[must_use]
    pub fn detach(&self) -> Self {
        Ragged::trusted(self.data().detach(), self.arrangement().clone())
    }

    /// The numbers, with their arrangement.
    pub fn value(&self) -> Ragged<Tensor, L> {
        Ragged::trusted(self.data().value().clone(), self.arrangement().clone())
    }
}

impl State<Var> {
    /// The state as a constant, to carry to the next tape in truncated backpropagation.
    #[must_use]
    pub fn detach(&self) -> Self {
        self.map(Var::detach)
    }

    /// The numbers.
    pub fn value(&self) -> State {
        self.map(|part| part.tensor.clone())
    }
}

impl From<State> for State<Var> {
    fn from(state: State) -> Self {
        state.map(|part| part.clone().into())
    }
}

impl Gradients {
    /// The gradient of a value made by [`Tape::input`](super::Tape::input): zeros if the loss does not depend on it.
    ///
    /// # Errors
    /// If the value is not an input of the tape that gave these gradients.
    pub fn input(&self, input: &Var) -> Result<&Tensor> {
        let found = match (input.tape, input.source) {
            (Some(tape), Source::Node(node)) => self.inputs.get(&(tape, node)),
            _ => None,
        };
        found.ok_or_else(|| {
            Error::invalid("gradients: input", "a value from this tape's `input`", "another value")
        })
    }
}

plain_batch!([] Var);

impl Data for Var {
    fn dims(&self) -> &[usize] {
        self.shape()
    }
}

/// What an operation on a tape takes: a [`Var`], a ragged batch of one, a [`Param`], or any
/// [`Floats`] as a constant.
#[diagnostic::on_unimplemented(
    note = "of an `RnnOutput`, give `.output()` or `.last()`",
    note = "an `Expression` goes through `tape.eval` first"
)]
pub trait Operand: Batch {
    #[doc(hidden)]
    fn var(&self) -> Var;
}

impl<T: Floats> Operand for T {
    fn var(&self) -> Var {
        self.tensor().into()
    }
}

impl Operand for Var {
    fn var(&self) -> Var {
        self.clone()
    }
}

impl<L: Arrangement> Operand for Ragged<Var, L> {
    fn var(&self) -> Var {
        self.data().clone()
    }
}

impl Operand for Param {
    fn var(&self) -> Var {
        self.into()
    }
}
