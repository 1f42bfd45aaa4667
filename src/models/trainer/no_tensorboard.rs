//! Takes the place of `tensorboard.rs` in a build without that feature, and writes nothing.

use std::path::Path;

use super::events::Event;
use crate::Result;

pub(super) struct EventFile;

impl EventFile {
    pub fn create(_: &Path, _: &[u8]) -> Result<Self> {
        Ok(Self)
    }

    pub fn write(&mut self, _: &Event) -> Result<()> {
        Ok(())
    }
}
