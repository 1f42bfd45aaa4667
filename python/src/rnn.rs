//! `packrnn.Rnn`: inference on NumPy arrays, and states in PyTorch's layout.

use std::collections::BTreeMap;
use std::path::PathBuf;

use packrnn::{
    Cell, Device, Error, Layout, Padding, Precision, Result, State, Tensor, Weights, binding, onnx,
    pack_padded, pad_packed,
};
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PySequence, PyTuple};

use crate::errors::{exception, without_gil};
use crate::exchange::{FromNumpy, Owned};
use crate::strings::Strings;

/// The cell with this name, as the program's `--cell` and a model's files have it.
pub fn cell_named(name: &str) -> Result<Cell> {
    serde_json::from_value(name.into()).map_err(|_| {
        let known =
            "lstm, gru, gru_reset_first, rnn_tanh, rnn_relu, layer_norm_lstm or layer_norm_gru";
        Error::invalid("cell", known, name)
    })
}

/// The CPU in the precision with this name.
pub fn cpu_in(precision: &str) -> Result<Device> {
    let named =
        serde_json::from_value(precision.into()).ok().filter(|&named| named != Precision::Tf32);
    Device::cpu().with_precision(
        named.ok_or_else(|| Error::invalid("precision", "f32, bf16 or int8", precision))?,
    )
}

/// The state made of `h` and, for an LSTM, `c`. No parts stand for zeros.
pub fn unstacked(
    rnn: &packrnn::Rnn,
    parts: impl IntoIterator<Item = Tensor>,
) -> Result<Option<State>> {
    let mut parts = parts.into_iter();
    parts.next().map(|hidden| rnn.state_from_stacked(&hidden, parts.next().as_ref())).transpose()
}

/// `h` and, for an LSTM, `c`.
pub fn stacked(rnn: &packrnn::Rnn, state: &State) -> Result<Vec<Owned>> {
    let mut parts = vec![Owned::new(rnn.stacked_hidden(state)?)?];
    if !state.cell().is_empty() {
        parts.push(Owned::new(rnn.stacked_cell(state)?)?);
    }
    Ok(parts)
}

/// A stack of recurrent layers for inference on NumPy arrays. Threads may share it.
///
/// `cell` is "lstm", "gru", "gru_reset_first", "rnn_tanh", "rnn_relu", "layer_norm_lstm" or
/// "layer_norm_gru". `weights` has the names of PyTorch's state dict, from which the sizes follow,
/// and is copied. `precision` is "f32", "bf16" or "int8", which keeps no f32 copy of the weights that
/// it rounds. `raw_inputs` says whether int8 leaves the first layer's input in f32, which by default
/// it does for up to 80 inputs.
///
/// Shapes are PyTorch's. A state is `h`, or `(h, c)` for an LSTM, and `None` stands for zeros.
#[pyclass(frozen, module = "packrnn")]
pub struct Rnn {
    rnn: packrnn::Rnn,
    layout: Layout,
    has_cell_state: bool,
}

/// The keywords that every way to make an [`Rnn`] takes.
struct Options<'a> {
    batch_first: bool,
    precision: &'a str,
    raw_inputs: Option<bool>,
}

type OutputAndState<'py> = (Owned, Bound<'py, PyAny>);

impl Rnn {
    fn of(mut rnn: packrnn::Rnn, options: Options) -> Result<Self> {
        let layout = if options.batch_first { Layout::BatchFirst } else { Layout::TimeMajor };
        let has_cell_state = !rnn.zero_state(0)?.cell().is_empty();
        if let Some(raw_inputs) = options.raw_inputs {
            rnn = rnn.raw_inputs(raw_inputs);
        }
        Ok(Self { rnn: rnn.for_inference(&cpu_in(options.precision)?)?, layout, has_cell_state })
    }

    /// It takes `weights`, so that int8 can free them.
    fn of_weights(cell: &str, weights: Weights, options: Options) -> Result<Self> {
        let rnn = packrnn::Rnn::from_weights(cell_named(cell)?, &weights)?;
        drop(weights);
        Self::of(rnn, options)
    }

    /// Calls `run` with the state in our layout, and returns what it gives in Python's. An input
    /// that `is_single` has no batch axis, and neither have its states.
    fn with_state<'py>(
        &self,
        py: Python<'py>,
        state: Option<Bound<'py, PyAny>>,
        is_single: bool,
        run: impl FnOnce(Option<State>) -> Result<(Owned, State)> + Send,
    ) -> PyResult<OutputAndState<'py>> {
        let parts = match state {
            None => Vec::new(),
            Some(pair) if self.has_cell_state && pair.cast::<PySequence>().is_ok() => {
                pair.extract::<[FromNumpy; 2]>()?.into()
            }
            Some(hidden) => vec![hidden.extract()?],
        };
        let (output, mut parts) = without_gil(py, || {
            let batched = |FromNumpy(part)| if is_single { with_axis(&part, 1) } else { Ok(part) };
            let parts: Vec<_> = parts.into_iter().map(batched).collect::<Result<_>>()?;
            let (output, state) = run(unstacked(&self.rnn, parts)?)?;
            let as_given = |part: Owned| if is_single { part.without_axis(1) } else { Ok(part) };
            let parts = stacked(&self.rnn, &state)?.into_iter().map(as_given);
            Ok((output, parts.collect::<Result<Vec<_>>>()?))
        })?;
        let state = match parts.len() {
            1 => parts.remove(0).into_pyobject(py)?.into_any(),
            _ => PyTuple::new(py, parts)?.into_any(),
        };
        Ok((output, state))
    }
}

/// The same elements with a new axis of length 1.
fn with_axis(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    shape.insert(axis.min(shape.len()), 1);
    tensor.reshape(&shape)
}

#[pymethods]
impl Rnn {
    #[new]
    #[pyo3(signature = (cell, weights, *, batch_first = false, precision = "f32", raw_inputs = None))]
    fn new(
        py: Python,
        cell: &str,
        weights: &Bound<PyMapping>,
        batch_first: bool,
        precision: &str,
        raw_inputs: Option<bool>,
    ) -> PyResult<Self> {
        let weights: BTreeMap<String, FromNumpy> =
            weights.items()?.iter().map(|item| item.extract()).collect::<PyResult<_>>()?;
        without_gil(py, || {
            let mut copies = Weights::default();
            for (name, FromNumpy(mut weight)) in weights {
                binding::own_values(&mut weight)?;
                copies.insert(name, weight);
            }
            Self::of_weights(cell, copies, Options { batch_first, precision, raw_inputs })
        })
    }

    /// Reads a safetensors file or one from `torch.save`, running none of its code.
    ///
    /// `prefix` is the layer's name in a whole model, such as "encoder.lstm".
    #[staticmethod]
    #[pyo3(signature = (cell, path, *, prefix = "", batch_first = false, precision = "f32", raw_inputs = None))]
    fn load(
        py: Python,
        cell: &str,
        path: PathBuf,
        prefix: &str,
        batch_first: bool,
        precision: &str,
        raw_inputs: Option<bool>,
    ) -> PyResult<Self> {
        without_gil(py, || {
            let weights = Weights::read(path)?.under(prefix);
            Self::of_weights(cell, weights, Options { batch_first, precision, raw_inputs })
        })
    }

    /// Reads the LSTM, GRU or RNN nodes of an ONNX file as one stack: all of them, or those with these names.
    #[staticmethod]
    #[pyo3(signature = (path, nodes = None, *, batch_first = false, precision = "f32", raw_inputs = None))]
    fn load_onnx(
        py: Python,
        path: PathBuf,
        nodes: Option<Strings>,
        batch_first: bool,
        precision: &str,
        raw_inputs: Option<bool>,
    ) -> PyResult<Self> {
        let names = Vec::from_iter(nodes.iter().flat_map(|nodes| &nodes.0).map(String::as_str));
        without_gil(py, || {
            Self::of(onnx::read(path, &names)?, Options { batch_first, precision, raw_inputs })
        })
    }

    /// Writes an ONNX graph that takes `input` and `sequence_lens`, and is time-major even if the
    /// network is `batch_first`. With `takes_state` it also takes each layer's initial state.
    #[pyo3(signature = (path, *, takes_state = false))]
    fn save_onnx(&self, py: Python, path: PathBuf, takes_state: bool) -> PyResult<()> {
        let write = if takes_state { onnx::write_with_state } else { onnx::write };
        without_gil(py, || write(&self.rnn, path))
    }

    /// Returns the output and the final state for `[T, B, I]`, for `[B, T, I]` if the network is
    /// `batch_first`, or for one sequence of `[T, I]`. The output is zero beyond `lengths`.
    ///
    /// `resets` has the shape of the input without its last axis. The state becomes zeros just before
    /// each token where it is true.
    #[pyo3(signature = (input, state = None, *, lengths = None, resets = None))]
    fn forward<'py>(
        &self,
        py: Python<'py>,
        input: FromNumpy,
        state: Option<Bound<'py, PyAny>>,
        lengths: Option<Vec<i64>>,
        resets: Option<FromNumpy>,
    ) -> PyResult<OutputAndState<'py>> {
        let FromNumpy(input) = input;
        let (layout, steps, batch) = match (input.shape(), self.layout) {
            (&[steps, _], _) => (Layout::TimeMajor, steps, 1),
            (&[steps, batch, _], Layout::TimeMajor) => (self.layout, steps, batch),
            (&[batch, steps, _], Layout::BatchFirst) => (self.layout, steps, batch),
            (shape, _) => {
                return Err(exception(Error::invalid("input", "2 or 3 axes", shape.len())));
            }
        };
        let (is_single, tokens) =
            (input.shape().len() == 2, &input.shape()[..input.shape().len() - 1]);
        if let Some(FromNumpy(flags)) = resets.as_ref().filter(|flags| flags.0.shape() != tokens) {
            let (expected, found) = (format!("shape {tokens:?}"), format!("{:?}", flags.shape()));
            return Err(exception(Error::invalid("resets", expected, found)));
        }
        self.with_state(py, state, is_single, |initial| {
            let count =
                |&n| usize::try_from(n).map_err(|_| Error::invalid("lengths", "0 or more", n));
            let lengths = match lengths {
                Some(lengths) => lengths.iter().map(count).collect::<Result<_>>()?,
                None => vec![steps; batch],
            };
            let input = if is_single { with_axis(&input, 1)? } else { input };
            let padding = Padding::right(layout).total_length(steps);
            let pack = pack_padded(&input, &lengths, padding)?;
            let pass = match resets {
                None => self.rnn.forward(&pack, initial.as_ref())?,
                Some(FromNumpy(flags)) => {
                    let flags =
                        flags.reshape(&input.shape()[..2])?.view()?.mapv(|flag| flag != 0.0);
                    let resets = pack_padded(&flags, &lengths, padding)?;
                    self.rnn.forward_with_resets(&pack, &resets, initial.as_ref())?
                }
            };
            let (output, state) =
                (Owned::new(pad_packed(pass.output(), padding, 0.0)?)?, pass.state().clone());
            drop(pass);
            Ok((if is_single { output.without_axis(1)? } else { output }, state))
        })
    }

    /// The same as `forward`.
    #[pyo3(signature = (input, state = None, *, lengths = None, resets = None))]
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        input: FromNumpy,
        state: Option<Bound<'py, PyAny>>,
        lengths: Option<Vec<i64>>,
        resets: Option<FromNumpy>,
    ) -> PyResult<OutputAndState<'py>> {
        self.forward(py, input, state, lengths, resets)
    }

    /// Returns the output and the next state for one step of `[B, I]`, or of `[I]` for one sequence.
    #[pyo3(signature = (input, state = None))]
    fn step<'py>(
        &self,
        py: Python<'py>,
        input: FromNumpy,
        state: Option<Bound<'py, PyAny>>,
    ) -> PyResult<OutputAndState<'py>> {
        let is_single = input.0.shape().len() < 2;
        self.with_state(py, state, is_single, |state| {
            let input = if is_single { with_axis(&input.0, 0)? } else { input.0 };
            let mut state = state.map_or_else(|| self.rnn.zero_state(input.shape()[0]), Ok)?;
            let output = Owned::new(self.rnn.step(&input, &mut state)?.clone())?;
            Ok((if is_single { output.without_axis(0)? } else { output }, state))
        })
    }
}
