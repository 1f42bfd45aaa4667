//! A tape's source of dropout masks, and the masks that its loops keep.

use std::collections::BTreeMap;

use crate::indices::Indices;
use crate::packed::Packing;
use crate::rnn::{Draws, Loop};
use crate::{Result, Rng};

pub(super) struct Masks {
    pub rng: Rng,
    /// By the id of each layer that is called step by step, the generator as its first step found it.
    first_rngs: BTreeMap<u64, Rng>,
    loops: BTreeMap<u64, Loop>,
    /// The pack and the step of the latest `time_step`.
    latest_step: Option<(Packing, usize)>,
}

impl Masks {
    pub fn new(rng: Rng) -> Self {
        Self { rng, first_rngs: BTreeMap::new(), loops: BTreeMap::new(), latest_step: None }
    }

    /// Calls `draw` with a generator that gives the same seeds at every step of this layer. Only the
    /// first step moves the tape's generator on, just as far as one call on all the steps would.
    pub fn with_kept_rng<T>(
        &mut self,
        layer: u64,
        draw: impl FnOnce(&mut Rng) -> Result<T>,
    ) -> Result<T> {
        if let Some(first) = self.first_rngs.get(&layer) {
            return draw(&mut first.clone());
        }
        let first = self.rng.clone();
        let result = draw(&mut self.rng)?;
        self.first_rngs.insert(layer, first);
        Ok(result)
    }

    /// Calls `run` with the masks of a network's next step, whose rows belong to `sequences`.
    pub fn step<T>(
        &mut self,
        network: u64,
        sequences: &Indices,
        run: impl FnOnce(Draws) -> Result<T>,
    ) -> Result<T> {
        let mut so_far = self.loops.remove(&network).unwrap_or_default();
        let result = self
            .with_kept_rng(network, |rng| run(Draws::step(rng, &mut so_far, sequences.clone())));
        if result.is_ok() {
            so_far.tokens += sequences.len();
        }
        self.loops.insert(network, so_far);
        result
    }

    pub fn note_time_step(&mut self, packing: &Packing, step: usize) {
        self.latest_step = Some((packing.clone(), step));
    }

    /// The sequences of a step whose state does not name them. A loop over a pack has the longest
    /// sequences first, and any other loop has them in order.
    pub fn sequences_of(&self, rows: usize) -> Indices {
        match &self.latest_step {
            Some((packing, step)) if packing.batch_sizes()[*step] == rows => {
                packing.sorted_indices()[..rows].to_vec().into()
            }
            _ => (0..rows).collect(),
        }
    }
}
