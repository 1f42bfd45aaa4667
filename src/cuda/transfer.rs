//! Copies between the host and a GPU. They pass through the queue's staging memory, so an upload need
//! not wait for the GPU unless that is full.

use super::api::Address;
use super::array::{Array, Element};
use super::gpu::{Gpu, Queue};
use crate::indices::{Indices, NO_ROW};
use crate::{Error, Result};

impl Array {
    pub fn of_floats(gpu: &'static Gpu, values: &[f32]) -> Result<Self> {
        Self::upload(gpu, values, Element::F32, f32::to_ne_bytes)
    }

    pub(super) fn of_words(gpu: &'static Gpu, words: &[u32]) -> Result<Self> {
        Self::upload(gpu, words, Element::Word, u32::to_ne_bytes)
    }

    /// A table of row numbers. It is uploaded at its first use, and kept with the table.
    pub(super) fn of_indices(gpu: &'static Gpu, indices: &Indices) -> Result<Self> {
        let upload = || {
            if indices.iter().any(|&row| row != NO_ROW && row >= u32::MAX as usize) {
                return Err(Error::device("a GPU takes row numbers below 2^32 - 1"));
            }
            // The kernels' `NO_ROW` is what the cast makes of ours.
            Self::upload(gpu, indices, Element::Word, |row| (row as u32).to_ne_bytes())
        };
        let kept: &Self = indices.derived(upload)?;
        if kept.gpu() == gpu { Ok(kept.clone()) } else { upload() }
    }

    fn upload<T: Copy>(
        gpu: &'static Gpu,
        values: &[T],
        element: Element,
        encode: impl Fn(T) -> [u8; 4],
    ) -> Result<Self> {
        let array = Self::unfilled(gpu, values.len(), element)?;
        let (mut queue, mut to) = (gpu.queue()?, array.address());
        for piece in values.chunks(queue.staging.len() / 4) {
            let stream = queue.stream;
            let staged = stage(gpu, &mut queue, 4 * piece.len())?;
            for (bytes, &value) in staged.as_chunks_mut().0.iter_mut().zip(piece) {
                *bytes = encode(value);
            }
            // SAFETY: the array has room, and this staging memory is not used again before a wait.
            #[expect(unsafe_code)]
            unsafe { gpu.driver.cuMemcpyHtoDAsync_v2(to, staged.as_ptr(), staged.len(), stream) }?;
            to += staged.len() as Address;
        }
        Ok(array)
    }

    /// Waits for the work that fills the array, and decodes each element into `values`.
    pub fn download<T, const BYTES: usize>(
        &self,
        values: &mut [T],
        decode: impl Fn([u8; BYTES]) -> T,
    ) -> Result<()> {
        assert_eq!(values.len() * BYTES, self.bytes());
        let gpu = self.gpu();
        let (mut queue, mut from) = (gpu.queue()?, self.address());
        for piece in values.chunks_mut(queue.staging.len() / BYTES) {
            let (len, stream) = (BYTES * piece.len(), queue.stream);
            let to = stage(gpu, &mut queue, len)?.as_mut_ptr();
            let end = queue.staged;
            // SAFETY: both sides have these bytes, and the staging memory is read only after the wait.
            #[expect(unsafe_code)]
            unsafe { gpu.driver.cuMemcpyDtoHAsync_v2(to, from, len, stream) }?;
            gpu.wait(&mut queue)?;
            for (value, &bytes) in piece.iter_mut().zip(queue.staging[end - len..end].as_chunks().0)
            {
                *value = decode(bytes);
            }
            from += len as Address;
        }
        Ok(())
    }

    pub(super) fn download_words(&self) -> Result<Vec<u32>> {
        let mut words = vec![0; self.len()];
        self.download(&mut words, u32::from_ne_bytes)?;
        Ok(words)
    }
}

/// Some staging memory that no queued copy is using.
fn stage<'q>(gpu: &Gpu, queue: &'q mut Queue, bytes: usize) -> Result<&'q mut [u8]> {
    if queue.staged + bytes > queue.staging.len() {
        gpu.wait(queue)?;
    }
    let start = queue.staged;
    queue.staged += bytes;
    Ok(&mut queue.staging[start..start + bytes])
}
