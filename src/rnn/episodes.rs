//! Resets within a sequence. The stretches between them, its *episodes*, are packed as sequences of
//! their own. So every cell and backend runs them as it runs any pack, cuDNN included.

use super::{RnnConfig, State};
use crate::error::{check_shape, filled_with};
use crate::indices::{Indices, NO_ROW};
use crate::packed::{Arrangement, Flags, Packing, Sequences, check_same_rows};
use crate::{Result, Tensor, ops};

/// A move of rows that copies none twice, so that its backward pass is a gather too.
pub(super) struct Move {
    sources: Indices,
    targets: Indices,
}

impl Move {
    /// `sources` has, for each row of the result, one of `count` rows or [`NO_ROW`].
    fn new(sources: Vec<usize>, count: usize) -> Result<Self> {
        let mut targets = filled_with(&[count], NO_ROW)?;
        for (target, &source) in sources.iter().enumerate().filter(|(_, row)| **row != NO_ROW) {
            targets[source] = target;
        }
        Ok(Self { sources: sources.into(), targets: targets.into() })
    }

    pub fn split(&self, rows: &Tensor) -> Result<Tensor> {
        ops::gather(rows, &self.sources, 0.0)
    }

    pub fn join(&self, rows: &Tensor) -> Result<Tensor> {
        ops::gather(rows, &self.targets, 0.0)
    }
}

/// The same for states, in which each direction's columns move as a row of their own.
pub(super) struct StateMove {
    halves: Move,
    directions: usize,
}

impl StateMove {
    pub fn split(&self, part: &Tensor) -> Result<Tensor> {
        self.apply(part, &self.halves.sources)
    }

    pub fn join(&self, state: &State) -> Result<State> {
        state.try_map(|part| self.apply(part, &self.halves.targets))
    }

    fn apply(&self, part: &Tensor, rows: &Indices) -> Result<Tensor> {
        let (count, width) = (part.shape()[0], part.shape()[1]);
        let halves = part.reshape(&[count * self.directions, width / self.directions])?;
        ops::gather(&halves, rows, 0.0)?.reshape(&[rows.len() / self.directions, width])
    }
}

/// Each move `split`s from the caller's sequences to their episodes, and `join`s the other way.
pub(super) struct Episodes {
    /// The count of the caller's sequences.
    pub batch: usize,
    pub packing: Packing,
    pub tokens: Move,
    /// To the episode where a direction starts.
    pub initial_state: StateMove,
    /// To the episode where it ends.
    pub final_state: StateMove,
}

/// Which rows of `packing` have a reset.
pub(crate) fn flags_of(
    resets: &impl Flags<Form = Packing>,
    packing: &Packing,
) -> Result<Vec<bool>> {
    check_same_rows("rnn: resets", Some(packing), Some(resets.form()))?;
    let flags = resets.flags();
    check_shape("rnn: resets", flags.shape(), &[packing.row_count()])?;
    Ok(flags.iter().copied().collect())
}

impl Episodes {
    /// `resets` has a flag for each row of `whole`.
    pub fn new(config: &RnnConfig, whole: &Packing, resets: &[bool]) -> Result<Self> {
        // An empty sequence has one empty episode, which hands its state through.
        let (mut lengths, mut of_sequences) = (Vec::new(), Vec::new());
        for (sequence, &length) in whole.lengths().iter().enumerate() {
            let (first_episode, mut start) = (lengths.len(), 0);
            for step in (1..length).filter(|&step| resets[whole.row(sequence, step)]) {
                lengths.push(step - start);
                start = step;
            }
            lengths.push(length - start);
            of_sequences.push(first_episode..lengths.len());
        }
        let (packing, batch) = (Packing::from_lengths(&lengths)?, of_sequences.len());

        let directions = config.directions();
        let mut tokens = filled_with(&[whole.row_count()], NO_ROW)?;
        let mut starts = filled_with(&[lengths.len(), directions], NO_ROW)?;
        let mut ends = starts.clone();
        for (sequence, episodes) in of_sequences.into_iter().enumerate() {
            let mut steps_done = 0;
            for episode in episodes.clone() {
                for step in 0..lengths[episode] {
                    tokens[packing.row(episode, step)] = whole.row(sequence, steps_done + step);
                }
                steps_done += lengths[episode];
            }
            let (first, last) = (episodes.start, episodes.end - 1);
            let starts_anew = steps_done > 0 && resets[whole.row(sequence, 0)];
            for direction in 0..directions {
                let half = |row: usize| row * directions + direction;
                let is_reverse = config.reverse || direction == 1;
                let (start, end) = if is_reverse { (last, first) } else { (first, last) };
                if is_reverse || !starts_anew {
                    starts[half(start)] = half(sequence);
                }
                ends[half(end)] = half(sequence);
            }
        }
        let of_states = |rows| {
            Move::new(rows, batch * directions).map(|halves| StateMove { halves, directions })
        };
        Ok(Self {
            batch,
            packing,
            tokens: Move::new(tokens, whole.row_count())?,
            initial_state: of_states(starts)?,
            final_state: of_states(ends)?,
        })
    }
}
