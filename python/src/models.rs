//! `packrnn.LanguageModel` and `packrnn.Translator`.

use std::ffi::CString;
use std::path::PathBuf;

use packrnn::models::{self, Sampling, Search, TranslateOptions};
use packrnn::text::TextReader;
use packrnn::{Error, Rng};
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;

use crate::errors::without_gil;
use crate::rnn::cpu_in;
use crate::strings::Strings;

/// How well a model predicts some tokens, each line's end among them. The logarithm is natural.
#[pyclass(frozen, get_all, module = "packrnn")]
pub struct Likelihood {
    tokens: usize,
    log_probability: f64,
    perplexity: f64,
}

impl From<models::Likelihood> for Likelihood {
    fn from(own: models::Likelihood) -> Self {
        let models::Likelihood { tokens, log_probability, .. } = own;
        Self { tokens, log_probability, perplexity: own.perplexity() }
    }
}

#[pymethods]
impl Likelihood {
    fn __repr__(&self) -> String {
        format!("<Likelihood of {} tokens, perplexity {:.2}>", self.tokens, self.perplexity)
    }
}

/// A language model from the folder that `packrnn lm train` wrote. Threads may share it.
#[pyclass(frozen, module = "packrnn")]
pub struct LanguageModel(models::LanguageModel);

#[pymethods]
impl LanguageModel {
    /// Reads a model's folder. `precision` is "f32", "bf16" or "int8".
    #[staticmethod]
    #[pyo3(signature = (folder, *, precision = "f32"))]
    fn load(py: Python, folder: PathBuf, precision: &str) -> PyResult<Self> {
        without_gil(py, || {
            models::LanguageModel::load_for_inference(folder, &cpu_in(precision)?).map(Self)
        })
    }

    /// Returns the prompt as the model reads it, and `tokens` more. One `seed` gives one sample, and a
    /// temperature of 0 takes the likeliest token each time.
    #[pyo3(signature = (
        prompt = "", *, tokens = 200, temperature = 1.0, top_k = None, top_p = None, seed = 1
    ))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn generate(
        &self,
        py: Python,
        prompt: &str,
        tokens: usize,
        temperature: f32,
        top_k: Option<usize>,
        top_p: Option<f32>,
        seed: u64,
    ) -> PyResult<String> {
        let mut sampling = Sampling::default();
        (sampling.temperature, sampling.top_k, sampling.top_p) = (temperature, top_k, top_p);
        without_gil(py, || self.0.generate(prompt, tokens, sampling, &mut Rng::new(seed)))
    }

    /// Returns how well the model predicts a text of one or more lines.
    fn evaluate(&self, py: Python, text: &str) -> PyResult<Likelihood> {
        without_gil(py, || Ok(self.0.evaluate(TextReader::new(text.as_bytes(), "text")?)?.into()))
    }
}

/// One translation of one line. `score` is what the search ranked it by.
#[pyclass(frozen, get_all, module = "packrnn")]
pub struct Translation {
    text: String,
    log_probability: f32,
    score: f32,
}

#[pymethods]
impl Translation {
    fn __repr__(&self) -> String {
        format!("<Translation {:?}, score {:.3}>", self.text, self.score)
    }
}

/// A translator from the folder that `packrnn nmt train` wrote. Threads may share it.
#[pyclass(frozen, module = "packrnn")]
pub struct Translator(models::Translator);

#[pymethods]
impl Translator {
    /// Reads a model's folder. `precision` is "f32", "bf16" or "int8".
    #[staticmethod]
    #[pyo3(signature = (folder, *, precision = "f32"))]
    fn load(py: Python, folder: PathBuf, precision: &str) -> PyResult<Self> {
        without_gil(py, || {
            models::Translator::load_for_inference(folder, &cpu_in(precision)?).map(Self)
        })
    }

    /// Returns the best translation of each line. A beam of 1 is greedy.
    #[pyo3(signature = (
        lines, *, beam = 5, length_penalty = 1.0, min_length = 0, max_length = None,
        replace_unknown = false
    ))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn translate(
        &self,
        py: Python,
        lines: Strings,
        beam: usize,
        length_penalty: f32,
        min_length: usize,
        max_length: Option<usize>,
        replace_unknown: bool,
    ) -> PyResult<Vec<String>> {
        let all = self.n_best(
            py,
            lines,
            1,
            beam,
            length_penalty,
            min_length,
            max_length,
            replace_unknown,
        )?;
        Ok(all.into_iter().map(|mut best| best.swap_remove(0).text).collect())
    }

    /// Returns up to `count` translations of each line, best first. A narrower beam is widened to that.
    #[pyo3(signature = (
        lines, count, *, beam = 5, length_penalty = 1.0, min_length = 0, max_length = None,
        replace_unknown = false
    ))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn n_best(
        &self,
        py: Python,
        lines: Strings,
        count: usize,
        beam: usize,
        length_penalty: f32,
        min_length: usize,
        max_length: Option<usize>,
        replace_unknown: bool,
    ) -> PyResult<Vec<Vec<Translation>>> {
        let mut options = TranslateOptions::default();
        options.search =
            Search::beam(beam).n_best(count).length_penalty(length_penalty).min_length(min_length);
        (options.max_length, options.replace_unknown) = (max_length, replace_unknown);
        let all = without_gil(py, || self.0.translate(&lines.0, &options))?;
        for (index, found) in all.iter().enumerate().filter(|(_, found)| found[0].truncated) {
            let read = found[0].source.len();
            let words =
                format!("lines[{index}] is too long: only its first {read} tokens are read");
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(words)?, 1)?;
        }
        let short = |models::Translation { text, log_probability, score, .. }| Translation {
            text,
            log_probability,
            score,
        };
        Ok(all.into_iter().map(|found| found.into_iter().map(short).collect()).collect())
    }

    /// Returns the likelihood of each pair's target, given its source.
    fn score(&self, py: Python, pairs: Vec<Strings>) -> PyResult<Vec<Likelihood>> {
        without_gil(py, || {
            let as_pair = |Strings(own)| {
                <[String; 2]>::try_from(own)
                    .map_err(|own| Error::invalid("pairs", "2 strings in each", own.len()))
            };
            let pairs: Vec<_> = pairs.into_iter().map(as_pair).collect::<Result<_, _>>()?;
            Ok(self.0.score(&pairs)?.into_iter().map(Into::into).collect())
        })
    }
}
