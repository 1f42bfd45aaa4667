//! The CRF, for PyTorch.

use numpy::PyArray1;
use packrnn::ndarray::{Array1, Array2};
use packrnn::packed::{Arrangement, Ragged};
use packrnn::{
    CattedSequence, Crf, Error, Loss, Module, Offsets, Result, Rng, Tape, Tensor, Var, binding,
};
use pyo3::prelude::*;

use crate::errors::exception;
use crate::exchange::{FromTorch, Owned};
use crate::threads::on_torch_threads;

/// A CRF with a copy of one batch, whose sequences lie end to end. N counts its tokens, and K the tags.
#[pyclass(frozen)]
pub struct CrfBatch {
    crf: Crf,
    emissions: CattedSequence<Tensor>,
}

impl CrfBatch {
    fn run<T: Send>(
        &self,
        py: Python,
        threads: usize,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> PyResult<T> {
        let (tokens, tags) = (self.emissions.tokens(), self.emissions.shape()[1]);
        on_torch_threads(py, threads, tokens.saturating_mul(tags * tags), work)
    }

    /// Returns the emissions on the tape, and each sequence's loss.
    fn record(&self, tape: &Tape, tags: Vec<i64>) -> Result<(Var, Var)> {
        let emissions = tape.input(&self.emissions);
        let tags = Ragged::new(Array1::from(tags), self.emissions.arrangement().clone())?;
        let losses = tape.crf_loss(&self.crf, &emissions, &tags, Loss::PerSequence)?;
        Ok((emissions.into_data(), losses))
    }

    fn of(
        emissions: Tensor,
        lengths: &[usize],
        weights: [Tensor; 3],
        forbidden: Option<Vec<bool>>,
    ) -> Result<Self> {
        let &[_, tags] = emissions.shape() else {
            return Err(Error::invalid("emissions", "2 axes", emissions.shape().len()));
        };
        let mut crf = Crf::new(tags, &mut Rng::new(0))?;
        for ((_, param), weight) in crf.params_mut().into_iter().zip(weights) {
            param.set_value(weight)?;
        }
        if let Some(forbidden) = forbidden {
            let forbidden = Array2::from_shape_vec((tags + 1, tags + 1), forbidden)
                .map_err(|error| Error::invalid("forbidden", "[K + 1, K + 1]", error))?;
            crf =
                crf.forbidding(|from, to| forbidden[[from.unwrap_or(tags), to.unwrap_or(tags)]])?;
        }
        Ok(Self { crf, emissions: Ragged::new(emissions, Offsets::from_lengths(lengths)?)? })
    }
}

#[pymethods]
impl CrfBatch {
    /// `weights` are those of the start, of the end, and between tags. `forbidden` has the elements of a
    /// `[K + 1, K + 1]` table of transitions, in which K stands for the start and for the end.
    #[new]
    fn new(
        emissions: FromTorch,
        lengths: Vec<usize>,
        weights: [FromTorch; 3],
        forbidden: Option<Vec<bool>>,
    ) -> PyResult<Self> {
        let (FromTorch(mut emissions), mut weights) = (emissions, weights.map(|weight| weight.0));
        for tensor in weights.iter_mut().chain([&mut emissions]) {
            binding::own_values(tensor).map_err(exception)?;
        }
        Self::of(emissions, &lengths, weights, forbidden).map_err(exception)
    }

    /// `[B]`: each sequence's negative log-likelihood of `tags`.
    fn losses(&self, py: Python, tags: Vec<i64>, threads: usize) -> PyResult<Owned> {
        self.run(py, threads, || {
            Owned::new(self.record(&Tape::inference(), tags)?.1.value().clone())
        })
    }

    /// The gradients of the emissions and of the weights. It runs the forward pass again, so that any
    /// number of backward passes can follow one call of `losses`.
    fn gradients(
        &self,
        py: Python,
        tags: Vec<i64>,
        d_losses: FromTorch,
        threads: usize,
    ) -> PyResult<Vec<Owned>> {
        self.run(py, threads, || {
            let tape = Tape::recording();
            let (emissions, losses) = self.record(&tape, tags)?;
            let weighted = tape.loss(&tape.mul(&losses, &d_losses.0)?, Loss::Sum)?;
            let gradients = tape.backward(&weighted)?;
            let mut all = vec![gradients.input(&emissions)?.clone()];
            for (_, param) in self.crf.params() {
                all.extend(gradients.get(param)?);
            }
            all.into_iter().map(Owned::new).collect()
        })
    }

    /// `[N]`: the likeliest tags.
    fn decode<'py>(&self, py: Python<'py>, threads: usize) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let tags = self.run(py, threads, || self.crf.decode(&self.emissions))?;
        Ok(PyArray1::from_iter(py, tags.data().iter().map(|&tag| tag as i64)))
    }

    /// `[N, K]`: each token's probability of each tag.
    fn marginals(&self, py: Python, threads: usize) -> PyResult<Owned> {
        self.run(py, threads, || Owned::new(self.crf.marginals(&self.emissions)?.into_data()))
    }
}

/// The pairs of tags that the BIO scheme forbids, where `None` is a sequence's start.
#[pyfunction]
pub fn forbidden_by_bio(names: Vec<String>) -> PyResult<Vec<(Option<usize>, usize)>> {
    let is_forbidden = binding::bio_rule(&names).map_err(exception)?;
    let sources = (0..names.len()).map(Some).chain([None]);
    let pairs = sources.flat_map(|from| (0..names.len()).map(move |to| (from, to)));
    Ok(pairs.filter(|&(from, to)| is_forbidden(from, Some(to))).collect())
}
