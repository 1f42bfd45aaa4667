//! Row-major matrix views whose rows may lie apart.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::Simd;

use crate::cpu::simd::{Span, Vector};

/// Where rows start. Nothing says how many there are, or how long.
#[derive(Clone, Copy)]
pub struct Rows {
    first: *mut f32,
    stride: usize,
}

// SAFETY: only unsafe code reaches the floats. `Mat` acts as `&[f32]` and `MatMut` as `&mut [f32]`.
#[expect(unsafe_code)]
unsafe impl Send for Rows {}
// SAFETY: as above.
#[expect(unsafe_code)]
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

    /// Where each of the first `N` rows starts.
    #[inline(always)]
    pub fn starts<const N: usize>(self) -> [*mut f32; N] {
        let mut starts = [self.first; N];
        for (row, start) in starts.iter_mut().enumerate() {
            *start = self.at(row, 0);
        }
        starts
    }

    #[inline(always)]
    pub fn stride(self) -> usize {
        self.stride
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

    /// The floats of `span` in one row. Only builds with debug assertions check the bounds.
    #[inline(always)]
    fn span<S>(self, row: usize, span: &Span<S>) -> *mut [f32] {
        debug_assert!(row < self.rows && span.start + span.len <= self.cols);
        std::ptr::slice_from_raw_parts_mut(self.starts.at(row, span.start), span.len)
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
        #[expect(unsafe_code)]
        unsafe {
            &*self.0.row(row)
        }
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

    /// Loads a vector without checking its bounds, which in some loops would cost as much as the
    /// arithmetic.
    ///
    /// # Safety
    /// The row and the span must lie in the matrix.
    #[inline(always)]
    #[expect(unsafe_code)]
    pub(in crate::cpu) unsafe fn load<S: Simd>(self, row: usize, span: Span<S>) -> Vector<S> {
        // SAFETY: the caller's promise.
        Span { start: 0, ..span }.load(unsafe { &*self.0.span(row, &span) })
    }

    /// For reading only.
    #[inline]
    pub(in crate::cpu) fn raw(self) -> Rows {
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
        #[expect(unsafe_code)]
        unsafe {
            &mut *self.0.row(row)
        }
    }

    #[inline]
    pub fn into_row(self, row: usize) -> &'a mut [f32] {
        // SAFETY: the row lies in the matrix, whose borrow the slice takes over.
        #[expect(unsafe_code)]
        unsafe {
            &mut *self.0.row(row)
        }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self(self.0.block(rows, cols), PhantomData)
    }

    /// Each row in turn.
    pub fn into_rows(self) -> impl Iterator<Item = &'a mut [f32]> {
        (0..self.rows()).map(move |row| Self(self.0, PhantomData).into_row(row))
    }

    /// The columns before `col`, and the others.
    pub fn split_at_col(self, col: usize) -> (Self, Self) {
        let side = |cols| Self(self.0.block(0..self.rows(), cols), PhantomData);
        (side(0..col), side(col..self.cols()))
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
        for row in 0..self.rows() {
            self.row(row).fill(value);
        }
    }

    #[inline]
    pub(in crate::cpu) fn raw(&mut self) -> Rows {
        self.0.starts
    }

    pub(in crate::cpu) fn into_shared(self) -> SharedMat<'a> {
        SharedMat(self.0, PhantomData)
    }
}

/// A matrix that several threads write to, each in a block of its own.
#[derive(Clone, Copy)]
pub struct SharedMat<'a>(Raw, PhantomData<&'a mut [f32]>);

impl<'a> SharedMat<'a> {
    #[inline]
    pub fn rows(self) -> usize {
        self.0.rows
    }

    #[inline]
    pub fn cols(self) -> usize {
        self.0.cols
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self(self.0.block(rows, cols), PhantomData)
    }

    #[inline]
    pub(super) fn raw(self) -> Rows {
        self.0.starts
    }

    /// # Safety
    /// Nothing else may read or write the block while the result is in use.
    #[inline]
    #[expect(unsafe_code)]
    pub unsafe fn write(self, rows: Range<usize>, cols: Range<usize>) -> MatMut<'a> {
        MatMut(self.0.block(rows, cols), PhantomData)
    }

    /// # Safety
    /// Nothing may write to the block while the result is in use.
    #[inline]
    #[expect(unsafe_code)]
    pub unsafe fn read(self, rows: Range<usize>, cols: Range<usize>) -> Mat<'a> {
        Mat(self.0.block(rows, cols), PhantomData)
    }

    /// # Safety
    /// The row and the span must lie in the matrix, and nothing else may be writing to them.
    #[inline(always)]
    #[expect(unsafe_code)]
    pub unsafe fn load<S: Simd>(self, row: usize, span: Span<S>) -> Vector<S> {
        // SAFETY: the caller's promise.
        Span { start: 0, ..span }.load(unsafe { &*self.0.span(row, &span) })
    }

    /// # Safety
    /// The row and the span must lie in the matrix, and nothing else may be using them.
    #[inline(always)]
    #[expect(unsafe_code)]
    pub unsafe fn store<S: Simd>(self, row: usize, span: Span<S>, vector: Vector<S>) {
        // SAFETY: the caller's promise.
        Span { start: 0, ..span }.store(unsafe { &mut *self.0.span(row, &span) }, vector)
    }
}
