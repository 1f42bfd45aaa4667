//! What cuDNN is told of a network.

use crate::Precision;
use crate::cell::Cell;
use crate::cuda::Element;

/// The sizes of a stack of layers of one width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub cell: Cell,
    pub inputs: usize,
    pub units: usize,
    pub outputs: usize,
    pub layers: usize,
    pub directions: usize,
    pub bias: bool,
    pub precision: Precision,
}

impl Shape {
    pub fn element(&self) -> Element {
        Element::of(self.precision)
    }
}
