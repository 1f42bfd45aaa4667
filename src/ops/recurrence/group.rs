//! Some streams of a pool, which go through all the layers together.

use std::ops::Range;
use std::sync::MutexGuard;

use super::stream::{LayerBuffers, StreamLayer};
use crate::Result;
use crate::cpu::kernels::rows::gather;
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::threads::Threads;
use crate::layer_shape::StateParts;

/// The rows of input that one stream brings.
#[derive(Clone)]
pub struct Chunk {
    /// The stream's place in the pool.
    pub place: usize,
    pub rows: Range<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Sizes {
    pub streams: usize,
    pub tokens: usize,
}

/// Gives the state at a place in the pool: every layer's hidden and cell state, one after the other.
type States<'a> = &'a dyn Fn(usize) -> MutexGuard<'a, Vec<f32>>;

/// It makes a pack of its chunks. Unlike a `Packing`, its tables reuse their memory.
#[derive(Default)]
pub(super) struct Group {
    /// From the longest to the shortest.
    chunks: Vec<Chunk>,
    /// The first packed row of each step, and then their count.
    offsets: Vec<usize>,
    /// The caller's row for each packed one.
    sources: Vec<usize>,
    /// A row for each chunk, as the pool holds it.
    states: MatBuf,
    /// The first layer's packed input, and then each layer's output.
    packs: Vec<MatBuf>,
    buffers: LayerBuffers,
}

impl Group {
    pub fn reserve<'a>(
        &mut self,
        threads: Threads,
        layers: impl Iterator<Item = StreamLayer<'a>> + Clone,
        Sizes { streams, tokens }: Sizes,
    ) -> Result<()> {
        self.arrange([].iter());
        self.chunks.reserve(streams);
        self.offsets.reserve(tokens);
        self.sources.reserve(tokens);
        self.packs.resize_with(layers.clone().count() + 1, MatBuf::default);
        let mut state_width = 0;
        for (index, layer) in layers.enumerate() {
            self.packs[index].resize(tokens, layer.shape.inputs)?;
            self.packs[index + 1].resize(tokens, layer.shape.outputs)?;
            self.buffers.reserve(threads, &layer, streams, tokens)?;
            let StateParts { hidden, cell } = layer.shape.state_widths();
            state_width += hidden + cell;
        }
        self.states.resize(streams, state_width)
    }

    pub fn arrange<'a>(&mut self, chunks: impl Iterator<Item = &'a Chunk>) {
        self.chunks.clear();
        self.chunks.extend(chunks.cloned());
        self.offsets.clear();
        self.offsets.push(0);
        self.sources.clear();
        for step in 0..self.chunks.first().map_or(0, |longest| longest.rows.len()) {
            self.sources.extend(self.chunks.iter().map_while(|chunk| chunk.rows.clone().nth(step)));
            self.offsets.push(self.sources.len());
        }
    }

    /// It keeps the new states and the output until they are stored.
    pub fn run<'a>(
        &mut self,
        threads: Threads,
        layers: impl Iterator<Item = StreamLayer<'a>>,
        input: Mat,
        states: States,
    ) -> Result<()> {
        if self.chunks.is_empty() {
            return Ok(());
        }
        self.states.resize(self.chunks.len(), self.states.view().cols())?;
        let mut rest = self.states.view_mut();
        for (row, chunk) in self.chunks.iter().enumerate() {
            rest.row(row).copy_from_slice(&states(chunk.place));
        }
        self.packs[0].resize(self.sources.len(), input.cols())?;
        gather(threads, self.packs[0].view_mut(), input, &self.sources, 0.0);
        for (index, layer) in layers.enumerate() {
            let widths = layer.shape.state_widths();
            let (hidden, after) = rest.split_at_col(widths.hidden);
            let (cell, after) = after.split_at_col(widths.cell);
            rest = after;
            let (inputs, outputs) = self.packs.split_at_mut(index + 1);
            let (input, state) = (inputs[index].view(), StateParts { hidden, cell });
            self.buffers.run(threads, &layer, &self.offsets, input, &mut outputs[0], state)?;
        }
        Ok(())
    }

    pub fn store_states(&self, states: States) {
        for (row, chunk) in self.chunks.iter().enumerate() {
            states(chunk.place).copy_from_slice(self.states.view().row(row));
        }
    }

    pub fn store_output(&self, output: &mut MatMut) {
        for (packed, &row) in self.sources.iter().enumerate() {
            output.row(row).copy_from_slice(self.packs[self.packs.len() - 1].view().row(packed));
        }
    }
}
