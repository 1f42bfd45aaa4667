//! Reductions over segments of rows, forward and backward.

use super::copy::fill;
use super::sums::sum_each_row;
use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Element, Gpu, Matrix};
use crate::indices::{Indices, Segments};
use crate::primitives::{Extreme, Reduction};

pub(super) struct SegmentTables {
    bounds: Array,
    rows: Array,
}

impl SegmentTables {
    pub fn on(gpu: &'static Gpu, segments: Segments) -> Result<Self> {
        let bounds = Array::of_indices(gpu, segments.bounds)?;
        Ok(Self { bounds, rows: Array::of_indices(gpu, segments.rows)? })
    }
}

impl Argument for SegmentTables {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.bounds, &self.rows]);
    }
}

/// Its number in `segments.cu`.
impl Argument for Reduction {
    fn pack(&self, out: &mut Packed) {
        let number: u32 = match self {
            Self::Sum => 0,
            Self::Mean => 1,
            Self::Max => 2,
            Self::Min => 3,
            Self::Product => 4,
            Self::LogSumExp => 5,
            Self::First => 6,
            Self::Last => 7,
        };
        number.pack(out);
    }
}

/// Each segment's sum of rows, each row times its place's factor.
pub fn weighted_sums(out: &Matrix, x: &Matrix, segments: Segments, factors: &Array) -> Result<()> {
    let segments = SegmentTables::on(out.gpu(), segments)?;
    out.gpu().launch("weighted_sums", Work::Threads(out.len()), &[out, x, &segments, factors])
}

/// The sum of all the elements in each segment's rows.
pub fn totals(out: &Array, x: &Matrix, segments: Segments) -> Result<()> {
    let gpu = out.gpu();
    let row_totals = Matrix::new(Array::unfilled(gpu, x.rows, Element::F32)?, x.rows, 1);
    sum_each_row(&row_totals, x, 1.0)?;
    let segments = SegmentTables::on(gpu, segments)?;
    gpu.launch("segment_totals_in_f64", Work::Warps(out.len()), &[out, &row_totals, &segments])
}

/// Each segment's largest or smallest value in each column, after any `factors`. Returns the winners:
/// for each element of `out`, the place of the row that it came from.
pub fn extremes(
    out: &Matrix,
    x: &Matrix,
    segments: Segments,
    factors: Option<&Array>,
    extreme: Extreme,
) -> Result<Matrix> {
    let (gpu, sign) = (out.gpu(), if extreme.largest { 1f32 } else { -1.0 });
    let winners = Matrix::unfilled(gpu, out.rows, out.cols, Element::Word)?;
    let segments = SegmentTables::on(gpu, segments)?;
    gpu.launch(
        "extremes",
        Work::Threads(out.len()),
        &[out, &winners, x, &segments, &factors, &sign, &extreme.empty],
    )?;
    Ok(winners)
}

/// The gradient of the rows that [`extremes`] read, from the gradient `d` of its result.
pub fn extremes_backward(
    out: &Matrix,
    d: &Matrix,
    winners: &Matrix,
    uses: Segments,
    places: &Indices,
    factors: &Array,
) -> Result<()> {
    let (gpu, work) = (out.gpu(), Work::Threads(out.len()));
    let (uses, places) = (SegmentTables::on(gpu, uses)?, Array::of_indices(gpu, places)?);
    gpu.launch("extremes_backward", work, &[out, d, winners, &uses, &places, factors])
}

/// Any reduction but the [`extremes`].
pub fn reduce(out: &Matrix, x: &Matrix, segments: Segments, reduction: Reduction) -> Result<()> {
    let segments = SegmentTables::on(out.gpu(), segments)?;
    out.gpu().launch("reduce", Work::Threads(out.len()), &[out, x, &segments, &reduction])
}

/// A finished reduction `y` of `x`, whose segments have no row in common.
pub struct Reduced<'a> {
    pub reduction: Reduction,
    pub segments: Segments<'a>,
    pub x: Matrix,
    pub y: Matrix,
    /// What [`extremes`] returned, if it made `y`.
    pub winners: Option<&'a Matrix>,
}

/// The gradient of `x`, from the gradient `d` of `y`. Rows in no segment get zeros.
pub fn reduce_backward(out: &Matrix, reduced: &Reduced, d: &Matrix) -> Result<()> {
    let Reduced { reduction, segments, x, y, winners } = reduced;
    if segments.rows.len() < out.rows {
        fill(out, 0.0)?;
    }
    let (segments, work) = (SegmentTables::on(out.gpu(), *segments)?, Work::Threads(y.len()));
    out.gpu().launch("reduce_backward", work, &[out, x, y, winners, &segments, d, reduction])
}

/// Softmax over each segment's rows, column by column. Each row must be in one segment.
pub fn softmax(out: &Matrix, scores: &Matrix, segments: Segments) -> Result<()> {
    let work = Work::Warps(segments.count() * out.cols);
    let segments = SegmentTables::on(out.gpu(), segments)?;
    out.gpu().launch("segment_softmax", work, &[out, scores, &segments])
}

/// The gradient of the scores, from the probabilities `y` and their gradient `d`.
pub fn softmax_backward(out: &Matrix, y: &Matrix, d: &Matrix, segments: Segments) -> Result<()> {
    let work = Work::Warps(segments.count() * out.cols);
    let segments = SegmentTables::on(out.gpu(), segments)?;
    out.gpu().launch("segment_softmax_backward", work, &[out, y, d, &segments])
}
