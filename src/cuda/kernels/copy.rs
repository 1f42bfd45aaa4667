//! Filling, copying, and converting between f32 and bf16.

use crate::Result;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Element, Gpu, Matrix};
use crate::indices::Indices;

/// The pieces that one launch copies. `copy.cu` has the same number.
const PIECES: usize = 16;

/// A copy from one matrix to another of the same shape. Either may be in f32 or in bf16.
pub struct Piece {
    to: Side,
    from: Side,
}

struct Side {
    matrix: Matrix,
    /// The rows that take part, if not all in their order.
    chosen: Option<Array>,
}

impl Side {
    fn all_of(matrix: Matrix) -> Self {
        Self { matrix, chosen: None }
    }

    /// The rows that the first `count` of `rows` name.
    fn chosen(matrix: Matrix, rows: &Indices, count: usize) -> Result<Self> {
        if rows[..count].iter().copied().eq(0..count) {
            return Ok(Self::all_of(matrix.row_block(0..count)));
        }
        let chosen = Array::of_indices(matrix.gpu(), rows)?.slice(0..count);
        Ok(Self { matrix, chosen: Some(chosen) })
    }

    fn len(&self) -> usize {
        self.chosen.as_ref().map_or(self.matrix.rows, Array::len) * self.matrix.cols
    }
}

impl Piece {
    pub fn new(to: Matrix, from: Matrix) -> Self {
        assert_eq!((to.rows, to.cols), (from.rows, from.cols));
        Self { to: Side::all_of(to), from: Side::all_of(from) }
    }

    /// `to[n] = from[rows[n]]`, for each row of `to`.
    pub fn gathering(to: Matrix, from: Matrix, rows: &Indices) -> Result<Self> {
        assert_eq!(to.cols, from.cols);
        Ok(Self { from: Side::chosen(from, rows, to.rows)?, to: Side::all_of(to) })
    }

    /// `to[rows[n]] = from[n]`, for each row of `from`.
    pub fn scattering(to: Matrix, from: Matrix, rows: &Indices) -> Result<Self> {
        assert_eq!(to.cols, from.cols);
        Ok(Self { to: Side::chosen(to, rows, from.rows)?, from: Side::all_of(from) })
    }
}

impl Argument for Piece {
    fn pack(&self, out: &mut Packed) {
        for Side { matrix, chosen } in [&self.to, &self.from] {
            let is_bf16 = usize::from(matrix.element() == Element::Bf16);
            out.fields(&[matrix, &chosen.as_ref(), &is_bf16]);
        }
    }
}

struct Pieces<'a>(&'a [Piece]);

impl Argument for Pieces<'_> {
    fn pack(&self, out: &mut Packed) {
        out.array(self.0, PIECES);
    }
}

/// Copies the pieces in any order, with few launches.
pub fn copy(pieces: &[Piece]) -> Result<()> {
    for some in pieces.chunks(PIECES) {
        let largest = some.iter().map(|piece| piece.to.len()).max().unwrap_or(0);
        let gpu = some[0].to.matrix.gpu();
        gpu.launch_rows("copy_pieces", some.len(), Work::Threads(largest), &[&Pieces(some)])?;
    }
    Ok(())
}

/// A new array of the same numbers, as these elements.
pub fn copy_of(array: &Array, element: Element) -> Result<Array> {
    let new = Array::unfilled(array.gpu(), array.len(), element)?;
    copy(&[Piece::new(Matrix::one_row(new.clone()), Matrix::one_row(array.clone()))])?;
    Ok(new)
}

/// The same numbers as these elements. They are copied only if they have others.
pub fn converted(matrix: &Matrix, element: Element) -> Result<Matrix> {
    if matrix.element() == element {
        return Ok(matrix.clone());
    }
    let new = Matrix::unfilled(matrix.gpu(), matrix.rows, matrix.cols, element)?;
    copy(&[Piece::new(new.clone(), matrix.clone())])?;
    Ok(new)
}

pub fn fill(out: &Matrix, value: f32) -> Result<()> {
    assert_eq!(out.element(), Element::F32);
    out.gpu().launch("fill", Work::Threads(out.len()), &[out, &value])
}

/// Zeros of f32 or of bf16.
pub fn zeros(gpu: &'static Gpu, len: usize, element: Element) -> Result<Array> {
    let floats = Array::unfilled(gpu, (len * element.bytes()).div_ceil(4), Element::F32)?;
    fill(&Matrix::one_row(floats.clone()), 0.0)?;
    Ok(floats.reinterpreted(element).slice(0..len))
}

/// Swaps two axes of `x`, which has this `shape`. The first must come before the second.
pub fn swap_axes(
    out: &Array,
    x: &Array,
    shape: &[usize],
    first: usize,
    second: usize,
) -> Result<()> {
    let middle: usize = shape[first + 1..second].iter().product();
    let inner: usize = shape[second + 1..].iter().product();
    let (first, second) = (shape[first], shape[second]);
    out.gpu().launch(
        "swap_axes",
        Work::Threads(out.len()),
        &[out, x, &first, &middle, &second, &inner],
    )
}
