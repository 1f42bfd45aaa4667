//! Moving rows between a pack and a padded batch, for PyTorch.

use numpy::PyArray1;
use packrnn::packed::RowMap;
use packrnn::{Error, Layout, PackedSequence, Packing, pad_packed};
use pyo3::prelude::*;

use crate::errors::exception;
use crate::exchange::{FromTorch, Owned};
use crate::threads::on_torch_threads;

/// Where the rows of a pack lie in a padded batch of `steps`.
#[pyclass(frozen)]
pub struct Padding {
    packing: Packing,
    steps: usize,
}

impl Padding {
    /// For each row of the pack, its row among all those of the padded batch.
    fn padded_rows(&self, batch_first: bool) -> Vec<usize> {
        let [_, inner] = self.axes(batch_first);
        let mut rows = Vec::new();
        for (step, &live) in self.packing.batch_sizes().iter().enumerate() {
            for &sequence in &self.packing.sorted_indices()[..live] {
                rows.push(if batch_first {
                    sequence * inner + step
                } else {
                    step * inner + sequence
                });
            }
        }
        rows
    }
}

#[pymethods]
impl Padding {
    #[new]
    fn new(
        batch_sizes: Vec<usize>,
        unsorted_indices: Option<Vec<usize>>,
        steps: usize,
    ) -> PyResult<Self> {
        // PyTorch pads by `unsorted_indices` alone. A first packing checks and inverts them.
        let inverse = Packing::new(&batch_sizes, unsorted_indices.as_deref()).map_err(exception)?;
        let packing =
            Packing::new(&batch_sizes, Some(inverse.unsorted_indices())).map_err(exception)?;
        if steps < batch_sizes.len() {
            let expected = format!("at least the longest length, {}", batch_sizes.len());
            return Err(exception(Error::invalid("the padded length", expected, steps)));
        }
        Ok(Self { packing, steps })
    }

    /// The first two axes of the padded batch.
    fn axes(&self, batch_first: bool) -> [usize; 2] {
        let batch = self.packing.lengths().len();
        if batch_first { [batch, self.steps] } else { [self.steps, batch] }
    }

    /// The length of each sequence.
    #[getter]
    fn lengths(&self) -> Vec<usize> {
        self.packing.lengths().to_vec()
    }

    /// For each row of the pack, its row among all those of the padded batch.
    fn rows<'py>(&self, py: Python<'py>, batch_first: bool) -> Bound<'py, PyArray1<i64>> {
        PyArray1::from_iter(py, self.padded_rows(batch_first).into_iter().map(|row| row as i64))
    }

    fn pack(
        &self,
        py: Python,
        padded: FromTorch,
        batch_first: bool,
        threads: usize,
    ) -> PyResult<Owned> {
        let (shape, axes) = (padded.0.shape(), self.axes(batch_first));
        on_torch_threads(py, threads, shape.iter().product(), || {
            let Some(trailing) = shape.strip_prefix(&axes) else {
                let expected = format!("a shape that starts {axes:?}");
                return Err(Error::invalid("padded", expected, format!("{shape:?}")));
            };
            let all_rows = axes[0] * axes[1];
            let flat = padded.0.reshape(&[&[all_rows], trailing].concat())?;
            Owned::new(RowMap::rows(all_rows, &self.padded_rows(batch_first))?.forward(&flat)?)
        })
    }

    fn pad(
        &self,
        py: Python,
        data: FromTorch,
        batch_first: bool,
        value: f32,
        threads: usize,
    ) -> PyResult<Owned> {
        let layout = if batch_first { Layout::BatchFirst } else { Layout::TimeMajor };
        let padding = packrnn::Padding::right(layout).total_length(self.steps);
        on_torch_threads(py, threads, data.0.shape().iter().product(), || {
            let pack = PackedSequence::new(data.0, self.packing.clone())?;
            Owned::new(pad_packed(&pack, padding, value)?)
        })
    }
}
