//! The sequences of a state, picked, joined and replaced; and a state in a file.

use std::path::Path;

use super::State;
use crate::error::{check_shape, ensure};
use crate::indices::NO_ROW;
use crate::{Error, Result, Tensor, Weights, ops};

impl State {
    /// The state of these sequences, in this order and as often as they are named.
    ///
    /// ```
    /// use packrnn::{Cell, Rng, Rnn, State, ndarray::Array2};
    ///
    /// let lstm = Rnn::builder(Cell::Lstm, 4, 8).build(&mut Rng::new(1))?;
    /// let mut all = lstm.zero_state(10)?;
    /// let mut ready = all.select(&[7, 2])?;
    /// lstm.step(&Array2::ones((2, 4)), &mut ready)?;
    /// all.assign(&[7, 2], &ready)?;
    /// all.reset(&[2])?;
    /// assert_eq!(State::join(&[&all, &ready])?.hidden()[0].shape(), [12, 8]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the state has no such row.
    pub fn select(&self, rows: &[usize]) -> Result<Self> {
        self.check_rows("state: select", rows)?;
        self.gather(rows.to_vec())
    }

    /// The sequences of all these states, one state's after another's.
    ///
    /// # Errors
    /// If there is none, or they differ in their layers or widths.
    pub fn join(states: &[&Self]) -> Result<Self> {
        let Some(first) = states.first() else {
            return Err(Error::invalid("state: join", "at least one state", 0));
        };
        for state in states {
            first.check_same_layers("state: join", state)?;
        }
        let joined = |side: fn(&Self) -> &[Tensor]| -> Result<Vec<Tensor>> {
            let parts =
                |layer: usize| Vec::from_iter(states.iter().map(|state| &side(state)[layer]));
            (0..side(first).len()).map(|layer| ops::concatenate(&parts(layer), 0)).collect()
        };
        Ok(Self::new(joined(Self::hidden)?, joined(Self::cell)?))
    }

    /// Replaces these rows by those of `source`, in order. It copies the whole state, so for many
    /// clients prefer [`Streams`](crate::serve::Streams).
    ///
    /// # Errors
    /// If a row is missing or named twice, or `source` has other layers, widths or another count of rows.
    pub fn assign(&mut self, rows: &[usize], source: &Self) -> Result<()> {
        let argument = "state: assign";
        let batch = self.check_rows(argument, rows)?;
        let given = self.check_same_layers(argument, source)?;
        ensure(
            given == rows.len(),
            argument,
            format_args!("a source of {} rows", rows.len()),
            given,
        )?;
        let mut sources = Vec::from_iter(0..batch);
        for (index, &row) in rows.iter().enumerate() {
            ensure(sources[row] == row, argument, "each row once", format_args!("{row} twice"))?;
            sources[row] = batch + index;
        }
        *self = Self::join(&[self, source])?.gather(sources)?;
        Ok(())
    }

    /// Sets these rows to zeros, as at the start of a sequence.
    ///
    /// # Errors
    /// If the state has no such row.
    pub fn reset(&mut self, rows: &[usize]) -> Result<()> {
        let mut sources = Vec::from_iter(0..self.check_rows("state: reset", rows)?);
        for &row in rows {
            sources[row] = NO_ROW;
        }
        *self = self.gather(sources)?;
        Ok(())
    }

    /// Writes a safetensors file with `hidden.0`, `cell.0` and so on for each layer, as [`Weights::write`] does.
    ///
    /// # Errors
    /// If the disk refuses, or the parts differ in their counts of rows.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.batch("state: save")?;
        let mut named = Weights::default();
        for (side, parts) in [("hidden", &self.hidden), ("cell", &self.cell)] {
            for (layer, part) in parts.iter().enumerate() {
                named.insert(format!("{side}.{layer}"), part.clone());
            }
        }
        named.write(path)
    }

    /// Reads what [`Self::save`] wrote, with the same bits.
    ///
    /// # Errors
    /// If the file is missing or damaged, or holds anything else.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        let mut named = Weights::from_safetensors(path, &bytes)?;
        let [hidden, cell] = ["hidden", "cell"].map(|side| {
            (0..).map_while(|layer| named.remove(&format!("{side}.{layer}"))).collect()
        });
        if let Some((name, _)) = named.iter().next() {
            return Err(Error::format(path, format!("is not a state: it holds {name}")));
        }
        let state = Self::new(hidden, cell);
        state.batch("state").map_err(|error| Error::format(path, error))?;
        Ok(state)
    }

    fn gather(&self, rows: Vec<usize>) -> Result<Self> {
        let rows = rows.into();
        self.try_map(|part| ops::gather(part, &rows, 0.0))
    }

    /// The count of sequences, which every part must agree on.
    fn batch(&self, argument: &str) -> Result<usize> {
        let Some(first) = self.hidden.first() else {
            return Err(Error::invalid(argument, "a state with a layer", "none"));
        };
        let batch = first.shape().first().copied().unwrap_or(0);
        match self.parts().find(|part| !matches!(*part.shape(), [rows, _] if rows == batch)) {
            Some(part) => Err(Error::shape(argument, format!("[{batch}, width]"), part.shape())),
            None => Ok(batch),
        }
    }

    /// Returns the count of sequences.
    fn check_rows(&self, argument: &str, rows: &[usize]) -> Result<usize> {
        let batch = self.batch(argument)?;
        match rows.iter().find(|&&row| row >= batch) {
            Some(row) => Err(Error::invalid(argument, format_args!("rows in 0..{batch}"), row)),
            None => Ok(batch),
        }
    }

    /// Returns `other`'s count of sequences. This state's parts must be matrices.
    fn check_same_layers(&self, argument: &str, other: &Self) -> Result<usize> {
        let batch = other.batch(argument)?;
        let counts = |state: &Self| {
            format!("{} hidden and {} cell states", state.hidden.len(), state.cell.len())
        };
        ensure(counts(self) == counts(other), argument, counts(self), counts(other))?;
        for (own, others) in self.parts().zip(other.parts()) {
            check_shape(argument, others.shape(), &[batch, own.shape()[1]])?;
        }
        Ok(batch)
    }
}
