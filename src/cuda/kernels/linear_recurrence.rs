//! `h = a * h_before + b` along each sequence, forward and backward.

use super::segments::SegmentTables;
use crate::Result;
use crate::cuda::Matrix;
use crate::cuda::launch::Work;
use crate::indices::Segments;

/// What both passes read.
pub struct Recurrence<'a> {
    pub sequences: Segments<'a>,
    pub a: Matrix,
    pub initial: Matrix,
}

pub fn forward(h: &Matrix, recurrence: &Recurrence, b: &Matrix) -> Result<()> {
    let Recurrence { sequences, a, initial } = recurrence;
    let (sequences, work) = (SegmentTables::on(h.gpu(), *sequences)?, Work::Threads(initial.len()));
    h.gpu().launch("linear_recurrence", work, &[h, &sequences, a, initial, b])
}

pub fn backward(
    [d_a, d_b, d_initial]: [&Matrix; 3],
    recurrence: &Recurrence,
    h: &Matrix,
    d_h: &Matrix,
) -> Result<()> {
    let Recurrence { sequences, a, initial } = recurrence;
    let (sequences, work) = (SegmentTables::on(h.gpu(), *sequences)?, Work::Threads(initial.len()));
    h.gpu().launch(
        "linear_recurrence_backward",
        work,
        &[d_a, d_b, d_initial, &sequences, a, initial, h, d_h],
    )
}
