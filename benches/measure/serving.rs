//! Live streams, a step at a time.

use anyhow::Result;
use packrnn::serve::{Rows, Streams};
use packrnn::{Cell, Device, Rng, Rnn};
use serde::Deserialize;

use crate::{clock, random};

/// Steps between two readings of the clock, which would otherwise count in the shortest.
const STEPS: usize = 20;

/// An LSTM whose input is as wide as its layers.
#[derive(Deserialize)]
pub struct Serving {
    hidden: usize,
    layers: usize,
    /// The clients that have joined, and how many of them take a step.
    joined: usize,
    ready: usize,
    /// Whether each takes it in a call of its own.
    alone: bool,
}

impl Serving {
    /// The time for one step of all the ready clients.
    pub fn seconds(&self, device: &Device) -> Result<f64> {
        let rng = &mut Rng::new(1);
        let rnn = Rnn::builder(Cell::Lstm, self.hidden, self.hidden).num_layers(self.layers);
        let (mut streams, mut rows) =
            (Streams::new(&rnn.build(rng)?.for_inference(device)?)?, Rows::new());
        let clients = (0..self.joined).map(|_| Ok((streams.join()?, 1)));
        let mut clients = clients.collect::<Result<Vec<_>>>()?;
        rng.shuffle(&mut clients);
        let together = if self.alone { 1 } else { self.ready };
        let input = random(&[together, self.hidden], rng);
        let mut calls = clients.chunks_exact(together).cycle();
        let seconds = clock::time(|| {
            for steps in calls.by_ref().take(STEPS * self.ready / together) {
                rows.load(&input)?;
                streams.advance(steps, &mut rows)?;
            }
            anyhow::Ok(())
        })?;
        Ok(seconds / STEPS as f64)
    }
}
