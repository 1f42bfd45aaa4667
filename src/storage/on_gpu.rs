//! The elements of a tensor that lies on a GPU.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::cpu::memory::Buffer;
use crate::cudnn::Array;

/// Floats on a GPU, and their copy on the host once they have been read.
pub struct OnGpu {
    source: Source,
    copy: OnceLock<Buffer>,
}

enum Source {
    Whole(Arc<Array>),
    /// Pieces of an array that is in cuDNN's order. They are put in place after the download.
    Rearranged {
        array: Arc<OnGpu>,
        pieces: Vec<Piece>,
        rest: Option<Vec<f32>>,
        len: usize,
    },
}

/// Elements `from` an array, and where the first of them goes.
pub struct Piece {
    pub from: Range<usize>,
    pub to: usize,
}

impl OnGpu {
    pub fn whole(array: Arc<Array>) -> Self {
        Self { source: Source::Whole(array), copy: OnceLock::new() }
    }

    /// `len` floats made of `pieces`. Those that no piece covers are from `rest`, or zero.
    pub fn rearranged(
        array: Arc<Self>,
        pieces: Vec<Piece>,
        rest: Option<Vec<f32>>,
        len: usize,
    ) -> Self {
        Self { source: Source::Rearranged { array, pieces, rest, len }, copy: OnceLock::new() }
    }

    /// The array, if it holds just these floats in their own order.
    pub fn array(&self) -> Option<&Arc<Array>> {
        match &self.source {
            Source::Whole(array) => Some(array),
            Source::Rearranged { .. } => None,
        }
    }

    pub(super) fn download(&self) -> Result<&[f32]> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy);
        }
        let copy = self.fetch()?;
        Ok(self.copy.get_or_init(|| copy))
    }

    pub(super) fn take_download(&mut self) -> Result<Buffer> {
        match self.copy.take() {
            Some(copy) => Ok(copy),
            None => self.fetch(),
        }
    }

    fn fetch(&self) -> Result<Buffer> {
        match &self.source {
            Source::Whole(array) => {
                let mut copy = Buffer::unfilled(array.len());
                array.download(&mut copy)?;
                Ok(copy)
            }
            Source::Rearranged { array, pieces, rest, len } => {
                let (all, mut copy) = (array.download()?, Buffer::unfilled(*len));
                match rest {
                    Some(rest) => copy.copy_from_slice(rest),
                    None => copy.fill(0.0),
                }
                for Piece { from, to } in pieces {
                    copy[*to..*to + from.len()].copy_from_slice(&all[from.clone()]);
                }
                Ok(copy)
            }
        }
    }
}
