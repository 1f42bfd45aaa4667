//! Drawing a pass's dropout masks, so that a loop of single steps gets those of the whole sequence.
//!
//! A mask is a function of a seed and a position. Every step of a loop draws the same seeds, and
//! takes the positions that its rows would have in a pass over all the steps.

use std::collections::BTreeMap;

use crate::device::Location;
use crate::indices::Indices;
use crate::mask::Mask;
use crate::ops::{self, Weight};
use crate::packed::{Packing, RowMap};
use crate::primitives::Binary;
use crate::{Dropout, Result, Rng, Tensor};

/// What a loop over one network keeps from step to step.
#[derive(Default)]
pub(crate) struct Loop {
    /// The rows of all its steps so far.
    pub tokens: usize,
    /// By the mask's seed, so that weight drop is done once and not at every step.
    dropped_weights: BTreeMap<u64, DroppedWeight>,
}

struct DroppedWeight {
    original: Weight,
    dropped: Weight,
}

/// The source of one pass's masks. Each method draws one seed, unless its probability is zero.
pub(crate) struct Draws<'a> {
    /// `None` if dropout is off.
    rng: Option<&'a mut Rng>,
    step: Option<Step<'a>>,
}

struct Step<'a> {
    so_far: &'a mut Loop,
    /// The sequence of each row.
    sequences: Indices,
}

impl Step<'_> {
    /// The rows' numbers among all the loop's tokens.
    fn tokens(&self) -> Indices {
        (self.so_far.tokens..).take(self.sequences.len()).collect()
    }
}

impl<'a> Draws<'a> {
    /// For a pass over whole sequences.
    pub fn whole(rng: Option<&'a mut Rng>) -> Self {
        Self { rng, step: None }
    }

    /// For the next step of a loop. `rng` must be as it was at the first step.
    pub fn step(rng: &'a mut Rng, so_far: &'a mut Loop, sequences: Indices) -> Self {
        Self { rng: Some(rng), step: Some(Step { so_far, sequences }) }
    }

    pub(super) fn is_on(&self) -> bool {
        self.rng.is_some()
    }

    pub(super) fn mask(&mut self, p: f32) -> Option<Mask> {
        self.rng.as_mut().filter(|_| p > 0.0).map(|rng| Mask::new(rng.bits(), p))
    }

    /// Ordinary dropout.
    pub(super) fn for_each_token(&mut self, p: f32) -> Option<Dropout> {
        Some(Dropout::of_mask(self.mask(p)?, self.step.as_ref().map(Step::tokens)))
    }

    /// Locked dropout.
    pub(super) fn for_each_sequence(&mut self, p: f32, packing: &Packing) -> Option<Dropout> {
        let mask = self.mask(p)?;
        let sequences = match &self.step {
            Some(step) => step.sequences.clone(),
            None => RowMap::repeat(packing).rows,
        };
        Some(Dropout::of_mask(mask, Some(sequences)))
    }

    /// The sequence of each row of the state, which goes from the longest to the shortest.
    pub(super) fn sequences_of_state(&self, packing: &Packing) -> Indices {
        match &self.step {
            Some(step) => step.sequences.clone(),
            None => packing.tables().sorted,
        }
    }

    /// `[tokens, units]`: 1 where `mask` drops, and 0 elsewhere.
    pub(super) fn dropped_marks(
        &self,
        location: Location,
        shape: &[usize],
        mask: Mask,
    ) -> Result<Tensor> {
        let Some(step) = &self.step else { return ops::dropped_marks(location, shape, mask) };
        let ones = ops::filled(location, shape, 1.0)?;
        let kept = ops::dropout_by_row(&ones, Mask { scale: 1.0, ..mask }, &step.tokens())?;
        ops::binary(Binary::Sub, ones, &kept)
    }

    /// `weight` times `mask`.
    pub(super) fn dropped_weight(&mut self, weight: &Weight, mask: Mask) -> Result<Weight> {
        let kept = self.step.as_mut().map(|step| &mut step.so_far.dropped_weights);
        let earlier = kept.as_ref().and_then(|kept| kept.get(&mask.seed));
        if let Some(earlier) = earlier.filter(|earlier| earlier.original.is_same_as(weight)) {
            return Ok(earlier.dropped.clone());
        }
        let mut dropped = weight.clone();
        *dropped.value_mut() = ops::dropout(weight.value(), mask)?;
        if let Some(kept) = kept {
            let original = weight.clone();
            kept.insert(mask.seed, DroppedWeight { original, dropped: dropped.clone() });
        }
        Ok(dropped)
    }
}
