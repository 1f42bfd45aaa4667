//! The states of many streams, of which a few advance at a time.

use std::cmp::Reverse;
use std::ops::Range;

use super::stream::{LayerBuffers, StreamLayer};
use crate::cpu::kernels::rows::gather;
use crate::cpu::memory::{Mat, MatBuf, MatMut};
use crate::cpu::threads::Threads;
use crate::layer_shape::StateParts;
use crate::ops::HostRows;
use crate::{Error, Result, Tensor};

/// The rows of input that one stream brings.
pub struct Chunk {
    /// The stream's place in the pool.
    pub place: usize,
    pub rows: Range<usize>,
}

pub struct StatePool {
    /// A row for each place.
    states: Vec<f32>,
    width: usize,
    layers: Vec<Layer>,
    pack: Pack,
    buffers: LayerBuffers,
    /// The first layer's packed input.
    input: MatBuf,
}

struct Layer {
    /// Where its state lies in a place's row.
    cols: StateParts<Range<usize>>,
    /// The states of the streams that are advancing. The pool gets them only when all has gone well.
    advancing: StateParts<MatBuf>,
    /// In packed order.
    output: MatBuf,
}

/// The tables that make a pack of some chunks. Unlike a `Packing`, they reuse their memory.
#[derive(Default)]
struct Pack {
    /// From the longest to the shortest, and none empty.
    chunks: Vec<Chunk>,
    /// The first packed row of each step, and then their count.
    offsets: Vec<usize>,
    /// The caller's row for each packed one, and the reverse.
    sources: Vec<usize>,
    targets: Vec<usize>,
}

impl Pack {
    fn arrange(&mut self, chunks: impl Iterator<Item = Chunk>, rows: usize) {
        self.chunks.clear();
        self.chunks.extend(chunks.filter(|chunk| !chunk.rows.is_empty()));
        self.chunks.sort_unstable_by_key(|chunk| (Reverse(chunk.rows.len()), chunk.rows.start));
        self.offsets.clear();
        self.offsets.push(0);
        self.sources.clear();
        for step in 0..self.chunks.first().map_or(0, |longest| longest.rows.len()) {
            self.sources.extend(self.chunks.iter().map_while(|chunk| chunk.rows.clone().nth(step)));
            self.offsets.push(self.sources.len());
        }
        self.targets.resize(rows, 0);
        for (packed, &source) in self.sources.iter().enumerate() {
            self.targets[source] = packed;
        }
    }
}

impl StatePool {
    /// An empty pool for layers whose states have these widths.
    pub fn new(widths: impl Iterator<Item = StateParts<usize>>) -> Self {
        let (mut layers, mut width) = (Vec::new(), 0);
        for widths in widths {
            let cols = widths.map(|own| {
                width += own;
                width - own..width
            });
            layers.push(Layer {
                cols,
                advancing: StateParts::default(),
                output: MatBuf::default(),
            });
        }
        let (pack, buffers, input) = Default::default();
        Self { states: Vec::new(), width, layers, pack, buffers, input }
    }

    /// Adds a place after the others.
    pub fn grow(&mut self) -> Result<()> {
        let shape = [self.states.len() / self.width + 1, self.width];
        self.states.try_reserve(self.width).map_err(|_| Error::memory::<f32>(&shape))?;
        self.states.resize(self.states.len() + self.width, 0.0);
        Ok(())
    }

    pub fn reset(&mut self, place: usize) {
        self.states[place * self.width..][..self.width].fill(0.0);
    }

    /// A copy of one layer's state, as one row. A part that the cell lacks is `None`.
    pub fn get(&self, place: usize, layer: usize) -> Result<StateParts<Option<Tensor>>> {
        self.layers[layer].cols.clone().try_map(|cols| {
            let values = self.states[place * self.width..][cols].iter().copied();
            (values.len() > 0).then(|| Tensor::from_values(&[1, values.len()], values)).transpose()
        })
    }

    pub fn set(&mut self, place: usize, layer: usize, state: StateParts<&[f32]>) {
        self.layers[layer]
            .cols
            .clone()
            .zip(state)
            .map(|(cols, values)| self.states[place * self.width..][cols].copy_from_slice(values));
    }

    /// Replaces `rows` by the top layer's output. The chunks cover them, and no two have one place.
    pub fn advance<'a>(
        &mut self,
        layers: impl Iterator<Item = StreamLayer<'a>>,
        chunks: impl Iterator<Item = Chunk>,
        rows: &mut HostRows,
    ) -> Result<()> {
        self.pack.arrange(chunks, rows.shape()[0]);
        let outputs = self.layers.last().map_or(0, |top| top.cols.hidden.len());
        rows.replace([rows.shape()[0], outputs], |threads, output, input| {
            self.run(threads, layers, input, output)
        })?;
        for Layer { cols, advancing, .. } in &self.layers {
            for (row, chunk) in self.pack.chunks.iter().enumerate() {
                let own = &mut self.states[chunk.place * self.width..];
                own[cols.hidden.clone()].copy_from_slice(advancing.hidden.view().row(row));
                own[cols.cell.clone()].copy_from_slice(advancing.cell.view().row(row));
            }
        }
        Ok(())
    }

    /// Leaves the new states in the layers.
    fn run<'a>(
        &mut self,
        threads: Threads,
        layers: impl Iterator<Item = StreamLayer<'a>>,
        input: Mat,
        output: MatMut,
    ) -> Result<()> {
        let Pack { chunks, offsets, sources, targets } = &self.pack;
        self.input.resize(input.rows(), input.cols())?;
        gather(threads, self.input.view_mut(), input, sources, 0.0);
        let mut below = self.input.view();
        for (layer, Layer { cols, advancing, output }) in layers.zip(&mut self.layers) {
            let state = advancing.as_mut().zip(cols.clone()).try_map(|(part, cols)| {
                part.resize(chunks.len(), cols.len())?;
                let mut part = part.view_mut();
                for (row, chunk) in chunks.iter().enumerate() {
                    let own = &self.states[chunk.place * self.width..];
                    part.row(row).copy_from_slice(&own[cols.clone()]);
                }
                Ok(part)
            })?;
            self.buffers.run(threads, &layer, offsets, below, output, state)?;
            below = MatBuf::view(output);
        }
        gather(threads, output, below, targets, 0.0);
        Ok(())
    }
}
