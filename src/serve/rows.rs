//! A batch on its way through a model.

use std::fmt;

use ndarray::{ArrayView2, ArrayViewMut2};

use crate::error::{check_shape, ensure};
use crate::ops::HostRows;
use crate::packed::{Floats, Id, Plain};
use crate::{Device, Embedding, Error, LayerNorm, LinearRef, Result};

/// A matrix with a row for each token, which every layer replaces by its output. Dropout is off, and a
/// refused call leaves the rows as they were. [The module](super) has an example.
///
/// It keeps its buffers and has threads of its own, so make one and use it for every batch.
pub struct Rows {
    pub(super) matrix: HostRows,
    /// The table's rows in the last lookup.
    picks: Vec<usize>,
}

impl Rows {
    /// No rows yet, and as many threads as the caller's rayon pool has, up to 16.
    pub fn new() -> Self {
        let matrix = HostRows::new(None).expect("the usual count is in range");
        Self { matrix, picks: Vec::new() }
    }

    /// As [`Self::new`], with this many threads. The calling thread is one of them.
    ///
    /// # Errors
    /// Unless there are 1 to 16.
    pub fn with_threads(threads: usize) -> Result<Self> {
        Ok(Self { matrix: HostRows::new(Some(threads))?, picks: Vec::new() })
    }

    /// The `[N, width]` values.
    pub fn view(&self) -> ArrayView2<'_, f32> {
        self.matrix.view()
    }

    /// The same, to change in place, as by an activation.
    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, f32> {
        self.matrix.view_mut()
    }

    /// Starts a batch from a copy of `[N, width]` features.
    ///
    /// # Errors
    /// Unless they have two axes.
    pub fn load(&mut self, features: &impl Floats<Form = Plain>) -> Result<()> {
        features.with_view(|features| match features.view().into_dimensionality() {
            Ok(features) => self.matrix.load(features),
            Err(_) => Err(Error::shape("rows: features", "[N, width]", features.shape())),
        })
    }

    /// Starts a batch from the embedding of each id.
    ///
    /// # Errors
    /// If an id is outside the table, or the table is on a GPU.
    pub fn embed(&mut self, embedding: &Embedding, ids: &[impl Id]) -> Result<()> {
        let (table, config) = (embedding.weight(), embedding.config());
        check_on_cpu("embedding", table.device())?;
        config.rows_into(ids, &mut self.picks)?;
        self.matrix.gather(table.value(), &self.picks, config.norm_limit())
    }

    /// Applies a [`Linear`](crate::Linear) layer, in its precision.
    ///
    /// # Errors
    /// If it takes another width, or is on a GPU.
    pub fn linear<'a>(&mut self, layer: impl Into<LinearRef<'a>>) -> Result<()> {
        let layer = layer.into();
        let [_, inputs] = layer.checked_shape()?;
        self.check_width("linear: input", inputs)?;
        check_on_cpu("linear", layer.affine().weight.device())?;
        self.matrix.affine(layer.affine())
    }

    /// Normalises each row.
    ///
    /// # Errors
    /// If the layer takes another width, is on a GPU, or has an epsilon that is not positive.
    pub fn layer_norm(&mut self, layer: &LayerNorm) -> Result<()> {
        self.check_width("layer_norm: input", layer.weight.shape()[0])?;
        layer.check_epsilon()?;
        check_on_cpu("layer_norm", layer.weight.device())?;
        self.matrix.layer_norm(layer.weight.value(), layer.bias.value(), layer.epsilon)
    }

    /// Turns each row of scores into probabilities.
    pub fn softmax(&mut self) {
        self.matrix.softmax();
    }

    /// Turns each row of scores into the logarithms of those probabilities.
    pub fn log_softmax(&mut self) {
        self.matrix.log_softmax();
    }

    pub(super) fn check_width(&self, argument: &str, width: usize) -> Result<()> {
        let shape = self.matrix.shape();
        check_shape(argument, &shape, &[shape[0], width])
    }
}

pub(super) fn check_on_cpu(layer: &str, device: &Device) -> Result<()> {
    ensure(device.location().is_none(), layer, "the CPU, where live streams run", device)
}

impl Default for Rows {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Rows").field(&self.view()).finish()
    }
}
