//! What a network's configuration says. The plain names belong to the builder's setters.

use super::{Cell, RnnConfig};

impl RnnConfig {
    /// The kind of the layers.
    pub fn cell(&self) -> Cell {
        self.cell
    }

    /// I, the width of the input.
    pub fn input_size(&self) -> usize {
        self.input_size
    }

    /// H of a layer, counted from the bottom, if there is such a layer.
    pub fn hidden_size(&self, layer: usize) -> Option<usize> {
        (layer < self.layers()).then(|| self.units(layer))
    }

    /// The width of the output: D·P of the top layer.
    pub fn output_size(&self) -> usize {
        self.inputs(self.layers())
    }

    /// What [`Self::proj_size`] set, if there is a projection.
    pub fn projection_size(&self) -> Option<usize> {
        self.proj_size
    }

    /// What [`Self::bidirectional`] set.
    pub fn is_bidirectional(&self) -> bool {
        self.bidirectional
    }

    /// What [`Self::reverse`] set.
    pub fn is_reverse(&self) -> bool {
        self.reverse
    }

    /// What [`Self::bias`] set.
    pub fn has_bias(&self) -> bool {
        self.bias
    }

    /// What [`Self::dropout`] set.
    pub fn dropout_probability(&self) -> f32 {
        self.dropout
    }
}
