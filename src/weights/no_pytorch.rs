//! In place of the reader of `torch.save`'s files, in a build without it.

use std::path::Path;

use super::Weights;
use crate::{Error, Result};

pub fn read(path: &Path, _: &[u8]) -> Result<Weights> {
    let reason = "is from torch.save, which only a build with the feature `pytorch` reads";
    Err(Error::format(path, reason))
}
