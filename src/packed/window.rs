//! Windows that slide along each sequence, for convolution and pooling.

use super::{Arrangement, Floats, Groups, Plain, Ragged, Reduction, RowMap};
use crate::error::{check_range, ensure, filled_with};
use crate::indices::NO_ROW;
use crate::{Result, Tensor};

/// The most steps in a window's size, stride, reach or padding.
const MOST_STEPS: usize = 1 << 27;

/// Which steps of its own sequence each step of a result reads. Those are its *taps*. A tap beyond
/// either end of the sequence reads nothing, and never another sequence.
///
/// ```
/// use packrnn::{PackedSequence, Reduction, Window};
///
/// let x = PackedSequence::from_slices([vec![1.0, 2.0, 4.0], vec![8.0]])?;
/// let sums = x.pool_windows(Window::causal(2).stride(2), Reduction::Sum)?;
/// assert_eq!(sums.lengths(), [2, 1]);
/// assert_eq!(sums.data().values()?, [1.0, 8.0, 6.0]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub(crate) size: usize,
    stride: usize,
    dilation: usize,
    edges: Edges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Edges {
    Centred,
    Causal,
    Padded(usize),
}

impl Window {
    /// `size` taps around each step, as PyTorch's `padding="same"`. If they cannot lie evenly, they reach
    /// one step further ahead. A length becomes `ceil(length / stride)`.
    pub fn centered(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, edges: Edges::Centred }
    }

    /// `size` taps of which the last is the step itself. A length becomes `ceil(length / stride)`.
    pub fn causal(size: usize) -> Self {
        Self { edges: Edges::Causal, ..Self::centered(size) }
    }

    /// `size` taps on a sequence with `padding` more steps at both ends, as PyTorch's `padding`. Lengths
    /// are PyTorch's, or zero where a sequence is empty or too short for one window.
    pub fn padded(size: usize, padding: usize) -> Self {
        Self { edges: Edges::Padded(padding), ..Self::centered(size) }
    }

    /// The steps from one window to the next. It is 1 unless set, in pooling too.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// The steps from one tap to the next: 1 unless set.
    #[must_use]
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// The steps from the first tap to the last.
    fn reach(self) -> usize {
        (self.size - 1).saturating_mul(self.dilation)
    }

    /// The steps of padding before a sequence, and after it.
    fn padding(self) -> (usize, usize) {
        match self.edges {
            Edges::Centred => (self.reach() / 2, self.reach().div_ceil(2)),
            Edges::Causal => (self.reach(), 0),
            Edges::Padded(padding) => (padding, padding),
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        check_range("window: size", self.size, MOST_STEPS)?;
        check_range("window: stride", self.stride, MOST_STEPS)?;
        check_range("window: dilation", self.dilation, MOST_STEPS)?;
        let widest = self.reach().max(self.padding().0);
        ensure(
            widest <= MOST_STEPS,
            "window",
            format_args!("a reach and a padding of at most {MOST_STEPS} steps"),
            widest,
        )
    }

    /// The arrangement of the result, and for each of its rows the row of each tap, or [`NO_ROW`].
    pub(crate) fn taps<L: Arrangement>(self, from: &L) -> Result<(L, Vec<usize>)> {
        self.check()?;
        let (before, after) = self.padding();
        let new_length =
            |&length: &usize| match (before + length + after).checked_sub(self.reach() + 1) {
                Some(room) if length > 0 => room / self.stride + 1,
                _ => 0,
            };
        let lengths = Vec::from_iter(from.sizes().iter().map(new_length));
        // With the same lengths the result keeps the order of the rows, so that it can be added to the input.
        let onto = if lengths == from.sizes() { from.clone() } else { L::from_lengths(&lengths)? };

        let mut taps = filled_with(&[onto.row_count(), self.size], NO_ROW)?;
        for (sequence, &length) in lengths.iter().enumerate() {
            for step in 0..length {
                let own = &mut taps[onto.row(sequence, step) * self.size..][..self.size];
                for (number, tap) in own.iter_mut().enumerate() {
                    let source = (step * self.stride + number * self.dilation).checked_sub(before);
                    if let Some(source) = source.filter(|&source| source < from.sizes()[sequence]) {
                        *tap = from.row(sequence, source);
                    }
                }
            }
        }
        Ok((onto, taps))
    }

    /// How to pool: the result's arrangement, a map onto the taps that read something, and their groups.
    pub(crate) fn pooling<L: Arrangement>(self, from: &L) -> Result<(L, RowMap, Groups)> {
        let (onto, mut taps) = self.taps(from)?;
        let read_by = |window: &[usize]| window.iter().filter(|&&tap| tap != NO_ROW).count();
        let groups = Groups::by_sizes(&Vec::from_iter(taps.chunks(self.size).map(read_by)))?;
        taps.retain(|&tap| tap != NO_ROW);
        Ok((onto, RowMap::new(&[from.row_count()], &[taps.len()], taps, Plain), groups))
    }
}

impl<T: Floats, L: Arrangement> Ragged<T, L> {
    /// Each window's rows, reduced to one: PyTorch's `max_pool1d` and `avg_pool1d`. Taps beyond a
    /// sequence's ends do not count, even in a mean.
    ///
    /// # Errors
    /// If the window's size, stride or dilation is zero or too large.
    pub fn pool_windows(&self, window: Window, reduction: Reduction) -> Result<Ragged<Tensor, L>> {
        let (onto, taps, groups) = window.pooling(self.arrangement())?;
        Ok(Ragged::trusted(groups.reduce(&taps.forward(&self.tensor())?, reduction)?, onto))
    }
}
