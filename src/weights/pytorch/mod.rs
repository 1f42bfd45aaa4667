//! Files from `torch.save`.
//!
//! Such a file is a pickle of any Python object, in which each tensor is a call that points into a
//! storage. The storages' bytes lie beside the pickle. The calls are recorded and never made, so no
//! code runs, and classes that we know nothing of do no harm.

mod budget;
mod container;
mod floats;
mod names;
mod pickle;
mod tensors;

use std::path::Path;

use super::Weights;
use crate::{Error, Result};
use budget::Budget;
use container::Container;
use pickle::Pickle;

pub fn read(path: &Path, file: &[u8]) -> Result<Weights> {
    let broken = |reason| Error::format(path, format!("not a whole PyTorch file ({reason})"));
    let (mut container, start) = Container::open(file).map_err(broken)?;
    let mut rest = &start[..];
    let pickle = Pickle::parse(&mut rest, Budget::of(file)).map_err(broken)?;
    container.find_storages(&pickle, rest.len()).map_err(broken)?;

    let (mut weights, mut budget) = (Weights::default(), Budget::of(file));
    for (name, view) in names::name_tensors(&pickle, Budget::of(file)).map_err(broken)? {
        let misfit = |reason| broken(format!("{name}: {reason}"));
        // Views of one storage each count in full.
        budget.spend(view.bytes()).map_err(misfit)?;
        let is_big_endian = container.is_big_endian;
        let storage = container.storage(&view.key).map_err(misfit)?;
        let tensor = view.decode(storage, is_big_endian)?;
        let tensor = tensor.ok_or_else(|| misfit("it reaches past its storage".into()))?;
        weights.insert(name, tensor);
    }
    Ok(weights)
}
