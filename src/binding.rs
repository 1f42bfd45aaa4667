//! What the Python package and the benchmarks need beyond the public API. It may change in any release.

use std::time::Duration;

use ndarray::Array1;

use crate::device::{self, OpenRegion};
use crate::packed::{Floats, Packing};
use crate::rnn::{Draws, RnnConfig, RnnOutput, RnnRecord, flags_of};
use crate::{
    Gradients, Module, PackedSequence, Param, Recorded, Result, Rng, Rnn, State, Tensor, ops,
};

pub use crate::nn::crf::bio_rule;
pub use crate::storage::Lent;

/// A tensor that reads another library's memory, and never writes to it.
pub fn lent_tensor(values: impl Lent + 'static, shape: &[usize]) -> Result<Tensor> {
    Tensor::lent(Box::new(values)).reshape(shape)
}

/// The elements, which only this tensor has from now on. They are copied if they were shared or lent.
pub fn own_values(tensor: &mut Tensor) -> Result<&mut [f32]> {
    tensor.values_mut()
}

/// Gives `param` a copy of `value`, unless it has those very bits. Returns whether it changed.
pub fn update(param: &mut Param, mut value: Tensor) -> Result<bool> {
    if ops::same_bits(param.value(), &value)? {
        return Ok(false);
    }
    own_values(&mut value)?;
    param.set_value(value)?;
    Ok(true)
}

/// Refuses what [`RnnConfig::build`] would, without making weights.
pub fn check(config: &RnnConfig) -> Result<()> {
    config.check()
}

/// The names of the parameters that [`RnnConfig::build`] would make, in their order.
pub fn parameter_names(config: &RnnConfig) -> Result<Vec<String>> {
    let outline = config.clone().build_unloaded()?;
    Ok(outline.params().into_iter().map(|(name, _)| name).collect())
}

/// As [`Rnn::forward_train`], with any resets. The record is empty unless `save`.
pub fn forward(
    rnn: &Rnn,
    input: &PackedSequence<Tensor>,
    resets: Option<&PackedSequence<Array1<bool>>>,
    initial: Option<&State>,
    dropout: Option<&mut Rng>,
    save: bool,
) -> Result<Recorded<RnnOutput<Packing>, RnnRecord>> {
    let (packing, draws) = (input.arrangement(), Draws::whole(dropout));
    let resets = resets.map_or(Ok(Vec::new()), |resets| flags_of(resets, packing))?;
    rnn.run_with_resets(input.tensor(), packing, &resets, initial, draws, save)
}

/// As [`RnnRecord::backward`], but the input's gradient may be left out unless `wants_input`.
pub fn backward(
    record: RnnRecord,
    d_output: Option<Tensor>,
    d_state: Option<&State>,
    wants_input: bool,
    gradients: &mut Gradients,
) -> Result<(Option<Tensor>, State)> {
    record.backward_checked(d_output, d_state, wants_input, gradients)
}

/// Runs `work` on this thread alone, and returns how long it spent in loops that others could share.
pub fn time_in_shared_loops(work: &mut (dyn FnMut() + Send)) -> Duration {
    device::time_in_shared_loops(work)
}

/// Runs `work` with at most `count` threads for its kernels: those that `open` lends, or else rayon's.
pub fn on_threads<R: Send>(
    count: usize,
    open: Option<OpenRegion>,
    work: impl FnOnce() -> R + Send,
) -> R {
    let (mut work, mut result) = (Some(work), None);
    device::on_threads(count, open, &mut || result = work.take().map(|work| work()));
    result.expect("a region includes the calling thread")
}
