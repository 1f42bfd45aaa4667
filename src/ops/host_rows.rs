//! A matrix on the host that layers replace by their outputs, without allocating.

use ndarray::{ArrayView2, ArrayViewMut2};

use super::products::Affine;
use crate::cpu::kernels::{norms, rows, softmax};
use crate::cpu::memory::{Buffer, Mat, MatMut};
use crate::cpu::threads::{Crew, Threads};
use crate::error::{check_range, check_size};
use crate::primitives::NormLimit;
use crate::{Result, Tensor};

pub struct HostRows {
    shape: [usize; 2],
    /// The matrix starts the first buffer, and the next one is written to the second. They are equally long.
    values: Buffer,
    spare: Buffer,
    /// A number for each row.
    factors: Vec<f32>,
    crew: Crew,
}

impl HostRows {
    /// Without a count of threads, it has as many as other calls would use.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(Crew::usual_count);
        check_range("threads", threads, Crew::MOST)?;
        let (values, spare, factors) = Default::default();
        Ok(Self { shape: [0, 0], values, spare, factors, crew: Crew::new(threads) })
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn view(&self) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape(self.shape, &self.values).expect("the buffer is long enough")
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, f32> {
        ArrayViewMut2::from_shape(self.shape, &mut self.values).expect("the buffer is long enough")
    }

    /// Calls `fill(threads, new, old)`. The matrix stays as it was if that fails.
    pub(super) fn replace(
        &mut self,
        shape @ [rows, cols]: [usize; 2],
        fill: impl FnOnce(Threads, MatMut, Mat) -> Result<()>,
    ) -> Result<()> {
        let len = self.make_room(shape)?;
        let [old_rows, old_cols] = self.shape;
        let old = Mat::new(&self.values[..old_rows * old_cols], old_rows, old_cols);
        let new = MatMut::new(&mut self.spare[..len], rows, cols);
        self.crew.run(|threads| fill(threads, new, old))?;
        std::mem::swap(&mut self.values, &mut self.spare);
        self.shape = shape;
        Ok(())
    }

    /// Returns the count of elements.
    fn make_room(&mut self, shape: [usize; 2]) -> Result<usize> {
        let len = check_size("rows", &shape)?;
        if len > self.values.len() {
            let (mut values, spare) = (Buffer::unfilled(&shape)?, Buffer::unfilled(&shape)?);
            values[..self.values.len()].copy_from_slice(&self.values);
            (self.values, self.spare) = (values, spare);
        }
        Ok(len)
    }

    pub fn load(&mut self, source: ArrayView2<f32>) -> Result<()> {
        let shape = [source.nrows(), source.ncols()];
        self.make_room(shape)?;
        self.shape = shape;
        self.view_mut().assign(&source);
        Ok(())
    }

    /// The `picks` of `table`, each within any limit. [`NO_ROW`](crate::indices::NO_ROW) gives zeros.
    pub fn gather(
        &mut self,
        table: &Tensor,
        picks: &[usize],
        limit: Option<NormLimit>,
    ) -> Result<()> {
        let (table, mut factors) = (table.matrix(1)?, std::mem::take(&mut self.factors));
        let done = self.replace([picks.len(), table.cols()], |threads, out, _| {
            if let Some(limit) = limit {
                factors.resize(picks.len(), 0.0);
                norms::shrink_factors(threads, &mut factors, table, picks, limit);
                rows::gather_scaled(threads, out, table, picks, &factors);
            } else {
                rows::gather(threads, out, table, picks, 0.0);
            }
            Ok(())
        });
        self.factors = factors;
        done
    }

    pub fn affine(&mut self, layer: Affine) -> Result<()> {
        let shape = [self.shape[0], layer.weight.value().shape()[0]];
        self.replace(shape, |threads, y, x| layer.forward_on_cpu(threads, y, x))
    }

    pub fn layer_norm(&mut self, weight: &Tensor, bias: &Tensor, epsilon: f32) -> Result<()> {
        self.replace(self.shape, |threads, y, x| {
            norms::layer_norm(threads, y, x, weight.values()?, bias.values()?, epsilon);
            Ok(())
        })
    }

    pub fn softmax(&mut self) {
        self.apply(softmax::softmax);
    }

    pub fn log_softmax(&mut self) {
        self.apply(softmax::log_softmax);
    }

    fn apply(&mut self, kernel: fn(Threads, MatMut, Mat)) {
        let done = self.replace(self.shape, |threads, y, x| {
            kernel(threads, y, x);
            Ok(())
        });
        done.expect("there is room for the same shape");
    }
}
