//! What every backend is given for a pass, and what it returns.

use crate::Tensor;
use crate::cell::Cell;
use crate::indices::Indices;
use crate::layer_shape::{LayerShape, Masks, PerParameter, StateParts};
use crate::ops::Weight;

/// One layer's state or its gradient: `[B, D·P]` and `[B, D·H]`. `None` stands for zeros, or for a
/// part that the cell lacks.
pub type LayerState = StateParts<Option<Tensor>>;

/// The layers that one call runs. cuDNN takes any number of one width, and our own kernels one, or on
/// the CPU those that [suit a pipeline](super::suits_pipeline).
pub struct Call {
    pub cell: Cell,
    /// The sizes of the first layer.
    pub shape: LayerShape,
    pub directions: usize,
    /// By layer, and then by direction.
    pub weights: Vec<PerParameter<Weight>>,
    pub order: PackOrder,
    /// The directions lie side by side. The rows of the state's mask go by falling length.
    pub masks: Masks<Tensor>,
    /// Whether to give the cell state of every token.
    pub keep_cells: bool,
}

/// The tables of a pack.
pub struct PackOrder {
    /// The first row of each step, and then N.
    pub step_offsets: Indices,
    /// The sequences from longest to shortest.
    pub sorted: Indices,
    /// Each sequence's place in `sorted`.
    pub unsorted: Indices,
}

pub struct Outputs {
    /// `[N, D·P]`.
    pub output: Tensor,
    /// `[N, D·H]`, if they are kept.
    pub cells: Option<Tensor>,
    /// Each layer's final state.
    pub states: Vec<LayerState>,
}

/// The gradients of the [`Outputs`]. `None` stands for zeros.
pub struct OutputGradients<'a> {
    pub output: Option<&'a Tensor>,
    pub cells: Option<&'a Tensor>,
    pub states: &'a [LayerState],
}

pub struct InputGradients {
    /// It may be missing if it was not wanted.
    pub input: Option<Tensor>,
    /// The gradient of each layer's initial state.
    pub states: Vec<LayerState>,
}
