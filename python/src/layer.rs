//! The layers of a PyTorch module, on weights that PyTorch owns.
//!
//! N counts tokens, B sequences, L layers and D directions. States are in PyTorch's layout,
//! `[L·D, B, width]`, with the sequences from longest to shortest.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use packrnn::ndarray::Array1;
use packrnn::rnn::{RnnConfig, RnnRecord};
use packrnn::{
    Cell, Device, Error, Gradients, Module, PackedSequence, Packing, Precision, Result, Rng, Rnn,
    State, Tensor, Weights, binding,
};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::errors::exception;
use crate::exchange::{FromTorch, Owned};
use crate::rnn::{cell_named, cpu_in, stacked, unstacked};
use crate::threads::on_torch_threads;

/// `Options` in `_recurrence.py`.
#[derive(FromPyObject)]
pub struct Options {
    cell: String,
    input_size: usize,
    hidden_size: usize,
    proj_size: usize,
    layers: usize,
    bias: bool,
    bidirectional: bool,
    regularisers: Vec<(String, f32)>,
    precision: String,
}

impl Options {
    fn config(&self) -> Result<RnnConfig> {
        let cell: Cell = cell_named(&self.cell)?;
        let mut config = Rnn::builder(cell, self.input_size, self.hidden_size)
            .proj_size(self.proj_size)
            .num_layers(self.layers)
            .bias(self.bias)
            .bidirectional(self.bidirectional);
        for (name, p) in &self.regularisers {
            config = match name.as_str() {
                "weight_dropout" => config.weight_dropout(*p),
                "locked_input_dropout" => config.locked_input_dropout(*p),
                "locked_hidden_dropout" => config.locked_hidden_dropout(*p),
                "locked_output_dropout" => config.locked_output_dropout(*p),
                "state_dropout" => config.state_dropout(*p),
                "zoneout" => config.zoneout(*p),
                "cell_zoneout" => config.cell_zoneout(*p),
                _ => {
                    let known = "weight_dropout, locked_input_dropout, locked_hidden_dropout, \
                                 locked_output_dropout, state_dropout, zoneout or cell_zoneout";
                    return Err(Error::invalid("regularisers", known, name));
                }
            };
        }
        Ok(config)
    }

    /// A network with a copy of `weights`. They are in PyTorch's order, which is ours too.
    fn build(&self, weights: Vec<FromTorch>) -> Result<Rnn> {
        let (config, mut named) = (self.config()?, Weights::default());
        for (name, FromTorch(mut weight)) in
            binding::parameter_names(&config)?.into_iter().zip(weights)
        {
            binding::own_values(&mut weight)?;
            named.insert(name, weight);
        }
        let mut rnn = config.build_from(&named)?;
        rnn.set_device(&cpu_in(&self.precision)?)?;
        Ok(rnn)
    }
}

/// Refuses a regulariser that is out of range, or does not suit the cell.
#[pyfunction]
pub fn check_options(options: Options) -> PyResult<()> {
    options.config().and_then(|config| binding::check(&config)).map_err(exception)
}

/// Whether the kernels can multiply in bf16 on this CPU.
#[pyfunction]
pub fn has_bf16() -> bool {
    Device::cpu().with_precision(Precision::Bf16).is_ok()
}

/// `Call` in `_recurrence.py`.
#[derive(FromPyObject)]
struct Call {
    options: Options,
    batch_sizes: Vec<usize>,
    /// B, which counts empty sequences too.
    batch: usize,
    /// Of the regularisers' masks, in training.
    seed: Option<u64>,
    /// A byte for each token, which is not zero where the state restarts.
    resets: Option<PyBackedBytes>,
}

/// The copy of some layers' weights from their last call, with the panels that were laid out from it.
///
/// It has no lock, so threads may share it and a process may fork at any time.
#[pyclass(frozen)]
#[derive(Default)]
pub struct Network(ArcSwapOption<Rnn>);

impl Network {
    /// The network with exactly these weights.
    ///
    /// PyTorch cannot tell when a weight has changed: a fused optimiser or an edit of `.data` leaves
    /// no trace. So every call compares all the bytes.
    fn with_weights(&self, options: &Options, weights: Vec<FromTorch>) -> Result<Rnn> {
        let config = options.config()?;
        let fits = |last: &Arc<Rnn>| {
            *last.config() == config && last.device().precision().to_string() == options.precision
        };
        let Some(mut rnn) = self.0.load_full().filter(fits).map(Arc::unwrap_or_clone) else {
            let rnn = options.build(weights)?;
            self.0.store(Some(Arc::new(rnn.clone())));
            return Ok(rnn);
        };
        let (params, mut has_changed) = (rnn.params_mut(), false);
        if params.len() != weights.len() {
            return Err(Error::invalid("weights", params.len(), weights.len()));
        }
        for ((_, param), FromTorch(weight)) in params.into_iter().zip(weights) {
            has_changed |= binding::update(param, weight)?;
        }
        if has_changed {
            self.0.store(Some(Arc::new(rnn.clone())));
        }
        Ok(rnn)
    }
}

#[pymethods]
impl Network {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Returns the output and the parts of the final state. The axes of `input` before its last
    /// number the tokens, and the output has the same.
    ///
    /// There is a record too if `trained` is given, which says which weights need gradients.
    #[expect(clippy::too_many_arguments, reason = "a struct would only repeat their names")]
    fn forward(
        &self,
        py: Python,
        call: Call,
        input: FromTorch,
        state: Vec<FromTorch>,
        weights: Vec<FromTorch>,
        trained: Option<Vec<bool>>,
        threads: usize,
    ) -> PyResult<(Vec<Owned>, Option<Record>)> {
        let FromTorch(input) = input;
        let Some((&width, leading)) = input.shape().split_last() else {
            return Err(exception(Error::invalid("input", "rows", "a scalar")));
        };
        let tokens: usize = leading.iter().product();
        let weight_count: usize = weights.iter().map(|weight| elements(&weight.0)).sum();
        let size = tokens.saturating_mul(weight_count);
        on_torch_threads(py, threads, size, || {
            let mut rnn = self.with_weights(&call.options, weights)?;
            if let Some(trained) = &trained {
                for ((_, param), is_trained) in rnn.params_mut().into_iter().zip(trained) {
                    param.set_frozen(!is_trained);
                }
            }
            let packing = Packing::new(&call.batch_sizes, Some(&Vec::from_iter(0..call.batch)))?;
            let pack = PackedSequence::new(input.reshape(&[tokens, width])?, packing)?;
            let initial = unstacked(&rnn, state.into_iter().map(|part| part.0))?;
            let (mut rng, save) = (call.seed.map(Rng::new), trained.is_some());
            let flags = |bytes: &[u8]| Array1::from_iter(bytes.iter().map(|&byte| byte != 0));
            let resets =
                call.resets.map(|bytes| pack.in_packed_order(flags(&bytes))).transpose()?;
            let pass = binding::forward(
                &rnn,
                &pack,
                resets.as_ref(),
                initial.as_ref(),
                rng.as_mut(),
                save,
            )?;

            let mut results = stacked(&rnn, pass.output.state())?;
            let shape = [leading, &[rnn.config().output_size()]].concat();
            let output = pass.output.output().data().reshape(&shape)?;
            // Unless the record has the output too, it is now the only owner and is not copied.
            drop(pass.output);
            results.insert(0, Owned::new(output)?);

            let input_address = input.values()?.as_ptr().addr();
            let (input_shape, inner) = (input.shape().to_vec(), Some(pass.record));
            let record = Record { rnn, inner, input_address, input_shape, size };
            Ok((results, save.then_some(record)))
        })
    }
}

fn elements(tensor: &Tensor) -> usize {
    tensor.shape().iter().product()
}

/// What a forward pass saved, for one backward pass.
#[pyclass]
pub struct Record {
    /// Its parameters name the gradients.
    rnn: Rnn,
    inner: Option<RnnRecord>,
    /// Where the record reads the input, which it did not copy.
    input_address: usize,
    input_shape: Vec<usize>,
    size: usize,
}

#[pymethods]
impl Record {
    /// Whether it is unused, and the memory of `input` is still where the forward pass read it.
    fn is_usable_with(&self, input: FromTorch) -> bool {
        let is_in_place = |values: &[f32]| values.as_ptr().addr() == self.input_address;
        self.inner.is_some()
            && input.0.shape() == self.input_shape
            && input.0.values().is_ok_and(is_in_place)
    }

    /// Returns the gradient of the input, those of the initial state's parts, and those of the
    /// weights. `None` and an empty `d_state` stand for zeros.
    #[expect(clippy::type_complexity, reason = "Python takes the three apart at once")]
    fn backward(
        &mut self,
        py: Python,
        input: FromTorch,
        d_output: Option<FromTorch>,
        d_state: Vec<FromTorch>,
        wants_input: bool,
        threads: usize,
    ) -> PyResult<(Option<Owned>, Vec<Owned>, Vec<Option<Owned>>)> {
        let is_usable = self.is_usable_with(input);
        let Some(record) = self.inner.take().filter(|_| is_usable) else {
            return Err(exception(Error::invalid("record", "a usable one", "a used one")));
        };
        let Self { rnn, input_shape, size, .. } = &*self;
        on_torch_threads(py, threads, *size, || {
            let rows = [input_shape.iter().rev().skip(1).product(), rnn.config().output_size()];
            let d_output = d_output.map(|d| d.0.reshape(&rows)).transpose()?;
            let d_state: Option<State> = unstacked(rnn, d_state.into_iter().map(|part| part.0))?;
            let mut sums = Gradients::new();
            let (d_input, d_initial) =
                binding::backward(record, d_output, d_state.as_ref(), wants_input, &mut sums)?;

            let params = rnn.params().into_iter();
            let d_weights: Vec<_> = params.map(|(_, own)| sums.get(own)).collect::<Result<_>>()?;
            // Now each gradient has one owner, and none is copied.
            drop(sums);
            let d_weights = d_weights.into_iter().map(|d| d.map(Owned::new).transpose());
            let d_input = d_input.map(|d| Owned::with_shape(d, input_shape)).transpose()?;
            Ok((d_input, stacked(rnn, &d_initial)?, d_weights.collect::<Result<_>>()?))
        })
    }
}
