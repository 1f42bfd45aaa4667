//! The gradients of weight matrices, with the small products of a step-by-step loop done as one.

use std::collections::BTreeMap;

use super::{Gradient, Gradients, Param};
use crate::kernels::{Buffer, Mat, MatMut, Start, outer_product, parallel};
use crate::{Result, Tensor};

/// Fewer rows than this do not repay a pass over the weight's gradient.
const FEW_ROWS: usize = 192;
/// Rows that are collected before their product is done.
const STAGED_ROWS: usize = 1024;

/// Where `transpose(d) * x` goes: the rows of a weight's gradient from `first_row`. The sum of
/// `d`'s rows goes to the same part of the bias's.
#[derive(Clone, Copy)]
pub struct Outer<'a> {
    pub weight: &'a Param,
    pub bias: Option<&'a Param>,
    pub first_row: usize,
}

/// Rows of `d` beside rows of `x`, waiting for more.
#[derive(Debug)]
pub struct Staged {
    weight: Param,
    bias: Option<Param>,
    d_cols: usize,
    rows: usize,
    both: Tensor,
}

impl Clone for Staged {
    fn clone(&self) -> Self {
        let (weight, bias) = (self.weight.share(), self.bias.as_ref().map(Param::share));
        Self { weight, bias, both: self.both.clone(), ..*self }
    }
}

impl Gradients {
    /// Runs `pass`, during which small products wait for each other.
    pub(crate) fn staging(&mut self, pass: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.staged = Some(Default::default());
        let result = pass(self);
        let waiting = self.staged.take().unwrap_or_default();
        result?;
        waiting.into_iter().try_for_each(|((_, first_row), staged)| self.flush(first_row, &staged))
    }

    /// Adds the gradients of a weight and its bias, given those of the outputs `d` and the inputs `x`.
    pub(crate) fn add_outer(&mut self, to: Outer, d: Mat, x: Mat) -> Result<()> {
        let key = (to.weight.id, to.first_row);
        let Some(waiting) = self.staged.as_mut().filter(|_| d.rows() < FEW_ROWS) else {
            return self.add_outer_now(to, d, x);
        };
        let mut earlier = waiting.remove(&key);
        let fits = |staged: &Staged| {
            staged.rows + d.rows() <= STAGED_ROWS
                && staged.d_cols == d.cols()
                && staged.bias.as_ref().map(Param::id) == to.bias.map(Param::id)
        };
        if let Some(full) = earlier.take_if(|staged| !fits(staged)) {
            self.flush(to.first_row, &full)?;
        }
        // An odd count of cache lines keeps the rows from sharing cache sets.
        let cols = ((d.cols() + x.cols()).div_ceil(16) | 1) * 16;
        let mut staged = earlier.unwrap_or_else(|| Staged {
            weight: to.weight.share(),
            bias: to.bias.map(Param::share),
            d_cols: d.cols(),
            rows: 0,
            both: Tensor::new(Buffer::stale(STAGED_ROWS * cols), &[STAGED_ROWS, cols]),
        });
        let rows = staged.rows..staged.rows + d.rows();
        staged.rows = rows.end;
        parallel::for_rows(staged.both.matrix_mut(1)?.block(rows, 0..cols), |row, out| {
            out[..d.cols()].copy_from_slice(d.row(row));
            out[d.cols()..][..x.cols()].copy_from_slice(x.row(row));
        });
        self.staged.get_or_insert_default().insert(key, staged);
        Ok(())
    }

    /// Does the products that wait for one weight.
    pub(crate) fn flush_weight(&mut self, id: u64) -> Result<()> {
        let own = |waiting: &mut BTreeMap<_, _>| {
            let key = *waiting.range((id, 0)..(id + 1, 0)).next()?.0;
            waiting.remove_entry(&key)
        };
        while let Some(((_, first_row), staged)) = self.staged.as_mut().and_then(own) {
            self.flush(first_row, &staged)?;
        }
        Ok(())
    }

    fn flush(&mut self, first_row: usize, staged: &Staged) -> Result<()> {
        let to = Outer { weight: &staged.weight, bias: staged.bias.as_ref(), first_row };
        let both = staged.both.matrix(1)?.row_block(0..staged.rows);
        let x_cols = staged.d_cols..staged.d_cols + staged.weight.shape()[1];
        self.add_outer_now(to, both.col_block(0..staged.d_cols), both.col_block(x_cols))
    }

    fn add_outer_now(&mut self, to: Outer, d: Mat, x: Mat) -> Result<()> {
        let rows = to.first_row..to.first_row + d.cols();
        let mut d_bias = match to.bias.filter(|bias| !bias.frozen) {
            Some(bias) => Some((bias.id, self.take_or_zeros(bias.id, bias.shape())?)),
            None => None,
        };
        let sums = d_bias.as_mut().map(|(_, sums)| sums.values_mut()).transpose()?;
        let sums = sums.map(|sums| &mut sums[rows.clone()]);
        let id = to.weight.id;
        let shape = to.weight.shape();
        let format = to.weight.device.format();
        let multiply = |out: MatMut, start, x| outer_product(out, start, sums, d, x, format);
        if to.weight.frozen {
            multiply(MatMut::new(&mut [], d.cols(), 0), Start::Zero, x.col_block(0..0));
        } else if rows.len() == shape[0] && !self.by_id.contains_key(&id) {
            let fresh = Tensor::build_matrix(shape, 1, |out| multiply(out, Start::Zero, x))?;
            self.add_by_id(id, Gradient::Dense(fresh))?;
        } else {
            let mut d_weight = self.take_or_zeros(id, shape)?;
            multiply(d_weight.matrix_mut(1)?.block(rows, 0..x.cols()), Start::Output, x);
            self.add_by_id(id, Gradient::Dense(d_weight))?;
        }
        d_bias.map_or(Ok(()), |(id, sums)| self.add_by_id(id, Gradient::Dense(sums)))
    }

    pub(crate) fn take_or_zeros(&mut self, id: u64, shape: &[usize]) -> Result<Tensor> {
        self.take_dense(id, shape)?.map_or_else(|| Tensor::zeros(shape), Ok)
    }
}
