//! Row-major matrix views whose rows may lie apart.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::Simd;

use super::isa::{Span, Vector};
use super::lookahead::Region;

/// Where rows start. Nothing says how many there are, or how long.
#[derive(Clone, Copy)]
pub struct Rows {
    first: *mut f32,
    stride: usize,
}

// SAFETY: only unsafe code reaches the floats. `Mat` acts as `&[f32]` and `MatMut` as `&mut [f32]`.
unsafe impl Send for Rows {}
// SAFETY: as above.
unsafe impl Sync for Rows {}

impl Rows {
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut f32 {
        self.first.wrapping_add(row * self.stride + col)
    }

    #[inline(always)]
    pub fn from(self, row: usize, col: usize) -> Self {
        Self { first: self.at(row, col), ..self }
    }

    /// Rows that start `stride` apart, from the same first one.
    pub fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }
}

/// Where a matrix lies. Its rows never overlap.
#[derive(Clone, Copy)]
struct Raw {
    starts: Rows,
    rows: usize,
    cols: usize,
}

impl Raw {
    #[inline]
    fn new(first: *mut f32, len: usize, rows: usize, cols: usize) -> Self {
        assert_eq!(rows.checked_mul(cols), Some(len));
        Self { starts: Rows { first, stride: cols }, rows, cols }
    }

    #[inline]
    fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(cols.start <= cols.end && cols.end <= self.cols);
        Self {
            starts: self.starts.from(rows.start, cols.start),
            rows: rows.len(),
            cols: cols.len(),
        }
    }

    #[inline]
    fn row(self, row: usize) -> *mut [f32] {
        assert!(row < self.rows);
        std::ptr::slice_from_raw_parts_mut(self.starts.at(row, 0), self.cols)
    }
}

/// A borrowed matrix.
#[derive(Clone, Copy)]
pub struct Mat<'a>(Raw, PhantomData<&'a [f32]>);

impl<'a> Mat<'a> {
    #[inline]
    pub fn new(values: &'a [f32], rows: usize, cols: usize) -> Self {
        Self(Raw::new(values.as_ptr().cast_mut(), values.len(), rows, cols), PhantomData)
    }

    #[inline]
    pub fn rows(self) -> usize {
        self.0.rows
    }

    #[inline]
    pub fn cols(self) -> usize {
        self.0.cols
    }

    #[inline]
    pub fn row(self, row: usize) -> &'a [f32] {
        // SAFETY: the row lies in the borrowed matrix.
        unsafe { &*self.0.row(row) }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self(self.0.block(rows, cols), PhantomData)
    }

    #[inline]
    pub fn row_block(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.cols())
    }

    #[inline]
    pub fn col_block(self, cols: Range<usize>) -> Self {
        self.block(0..self.rows(), cols)
    }

    /// For reading only.
    #[inline]
    pub(super) fn raw(self) -> Rows {
        self.0.starts
    }
}

/// An exclusively borrowed matrix.
pub struct MatMut<'a>(Raw, PhantomData<&'a mut [f32]>);

impl<'a> MatMut<'a> {
    #[inline]
    pub fn new(values: &'a mut [f32], rows: usize, cols: usize) -> Self {
        Self(Raw::new(values.as_mut_ptr(), values.len(), rows, cols), PhantomData)
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.0.rows
    }

    #[inline]
    pub fn cols(&self) -> usize {
        self.0.cols
    }

    #[inline]
    pub fn view(&self) -> Mat<'_> {
        Mat(self.0, PhantomData)
    }

    #[inline]
    pub fn reborrow(&mut self) -> MatMut<'_> {
        MatMut(self.0, PhantomData)
    }

    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        // SAFETY: the row lies in the matrix, which stays borrowed while the slice lives.
        unsafe { &mut *self.0.row(row) }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self(self.0.block(rows, cols), PhantomData)
    }

    /// Cuts the matrix into `parts` of equal width, side by side.
    pub fn split_cols(self, parts: usize) -> impl Iterator<Item = Self> {
        let (raw, width) = (self.0, self.cols() / parts);
        (0..parts).map(move |part| {
            Self(raw.block(0..raw.rows, part * width..(part + 1) * width), PhantomData)
        })
    }

    #[inline]
    pub fn copy_from(&mut self, source: Mat) {
        assert_eq!(self.rows(), source.rows());
        for row in 0..self.rows() {
            self.row(row).copy_from_slice(source.row(row));
        }
    }

    pub fn fill(&mut self, value: f32) {
        (0..self.rows()).for_each(|row| self.row(row).fill(value));
    }

    /// `self = f(self, other)`, element by element.
    #[inline]
    pub fn combine(&mut self, other: Mat, f: impl Fn(f32, f32) -> f32) {
        assert_eq!(self.rows(), other.rows());
        (0..self.rows())
            .for_each(|row| super::elementwise::combine(self.row(row), other.row(row), &f));
    }

    #[inline]
    pub(super) fn raw(&mut self) -> Rows {
        self.0.starts
    }

    pub(super) fn share(self) -> Shared<'a> {
        Shared(self.0, PhantomData)
    }
}

/// A matrix that several threads write to, each in a block of its own.
#[derive(Clone, Copy)]
pub struct Shared<'a>(Raw, PhantomData<&'a mut [f32]>);

impl<'a> Shared<'a> {
    /// # Safety
    /// Nothing else may read or write the block while the result is in use.
    #[inline]
    pub unsafe fn write(self, rows: Range<usize>, cols: Range<usize>) -> MatMut<'a> {
        MatMut(self.0.block(rows, cols), PhantomData)
    }

    /// # Safety
    /// Nothing may write to the block while the result is in use.
    #[inline]
    pub unsafe fn read(self, rows: Range<usize>, cols: Range<usize>) -> Mat<'a> {
        Mat(self.0.block(rows, cols), PhantomData)
    }

    #[inline]
    pub fn region(self, rows: Range<usize>, cols: Range<usize>) -> Region {
        Mat(self.0.block(rows, cols), PhantomData).into()
    }

    /// `cols` of one row.
    ///
    /// # Safety
    /// As for [`Self::write`] in the parts that are stored to, and [`Self::read`] in those loaded.
    #[inline(always)]
    pub unsafe fn piece(self, row: usize, cols: Range<usize>) -> Piece<'a> {
        Piece(self.0.block(row..row + 1, cols).row(0), PhantomData)
    }
}

/// Part of a row, for loops in which checking the bounds of each vector would cost as much as the
/// arithmetic. Builds with debug assertions, and so the tests, do check them.
#[derive(Clone, Copy)]
pub struct Piece<'a>(*mut [f32], PhantomData<&'a [f32]>);

impl<'a> Piece<'a> {
    /// For loading only.
    #[inline(always)]
    pub fn of(values: &'a [f32]) -> Self {
        Self(std::ptr::from_ref(values).cast_mut(), PhantomData)
    }

    #[inline(always)]
    fn part<S>(self, span: Span<S>) -> (*mut [f32], Span<S>) {
        debug_assert!(span.start + span.len <= self.0.len());
        let first = self.0.cast::<f32>().wrapping_add(span.start);
        (std::ptr::slice_from_raw_parts_mut(first, span.len), Span { start: 0, ..span })
    }

    /// # Safety
    /// The span must lie in the piece.
    #[inline(always)]
    pub unsafe fn load<S: Simd>(self, span: Span<S>) -> Vector<S> {
        let (values, span) = self.part(span);
        // SAFETY: the caller's promise, and that of whoever made the piece.
        span.load(unsafe { &*values })
    }

    /// # Safety
    /// The span must lie in the piece, and the piece must not be for loading only.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(self, span: Span<S>, vector: Vector<S>) {
        let (values, span) = self.part(span);
        // SAFETY: the caller's promise, and that of whoever made the piece.
        span.store(unsafe { &mut *values }, vector)
    }
}
