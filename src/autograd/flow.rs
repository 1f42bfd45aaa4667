//! Gradients on their way back over a tape.

use super::var::Source;
use crate::device::Location;
use crate::ops::{self, Gradient};
use crate::primitives::Binary;
use crate::{Gradients, Result, RowGradient, Tensor};

/// The gradients so far in a backward pass.
pub(super) struct Flow<'a> {
    pub nodes: Vec<Option<Tensor>>,
    pub gradients: &'a mut Gradients,
}

impl Flow<'_> {
    /// Adds to a value's gradient. `gradient` runs only if the value wants one.
    pub fn add(&mut self, to: Source, gradient: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        match to {
            Source::Nowhere => Ok(()),
            _ => self.add_tensor(to, gradient()?),
        }
    }

    /// Adds one gradient to each of several values.
    pub fn add_each(
        &mut self,
        to: impl IntoIterator<Item = Source>,
        gradients: impl IntoIterator<Item = Tensor>,
    ) -> Result<()> {
        to.into_iter().zip(gradients).try_for_each(|(to, gradient)| self.add_tensor(to, gradient))
    }

    fn add_tensor(&mut self, to: Source, gradient: Tensor) -> Result<()> {
        match to {
            Source::Nowhere => Ok(()),
            Source::Param(id) => self.gradients.add_by_id(id, Gradient::Dense(gradient)),
            Source::Node(node) => {
                self.nodes[node] = Some(match self.nodes[node].take() {
                    Some(sum) => ops::binary(Binary::Add, sum, &gradient)?,
                    None => gradient,
                });
                Ok(())
            }
        }
    }

    /// Lets `add` add to a value's gradient in place, which repays when it touches only a part. A new
    /// gradient starts at `location`.
    pub fn add_in_place(
        &mut self,
        to: Source,
        location: Location,
        shape: &[usize],
        add: impl FnOnce(&mut Tensor) -> Result<()>,
    ) -> Result<()> {
        let earlier = match to {
            Source::Nowhere => return Ok(()),
            Source::Param(id) => self.gradients.take_dense(id, shape)?,
            Source::Node(node) => self.nodes[node].take(),
        };
        let mut sum = match earlier {
            Some(sum) => sum,
            None => ops::filled(location, shape, 0.0)?,
        };
        add(&mut sum)?;
        self.add_tensor(to, sum)
    }

    /// Adds to some rows of a table's gradient. A parameter's stays sparse.
    pub fn add_rows(
        &mut self,
        to: Source,
        shape: &[usize],
        rows: impl FnOnce() -> Result<RowGradient>,
    ) -> Result<()> {
        match to {
            Source::Param(id) => self.gradients.add_by_id(id, Gradient::Rows(rows()?)),
            Source::Nowhere => Ok(()),
            Source::Node(_) => {
                let rows = rows()?;
                self.add_in_place(to, rows.values().location(), shape, |table| rows.add_to(table))
            }
        }
    }
}
