//! Row-major matrix views whose rows may lie apart.

use std::marker::PhantomData;
use std::ops::Range;

/// Where a matrix lies. `stride >= cols`, so rows never overlap.
#[derive(Clone, Copy)]
struct Raw {
    first: *mut f32,
    rows: usize,
    cols: usize,
    stride: usize,
}

// SAFETY: only the views below reach the floats. `Mat` acts as `&[f32]` and `MatMut` as
// `&mut [f32]`, and all access through `Shared` is unsafe.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

impl Raw {
    #[inline]
    fn new(first: *mut f32, len: usize, rows: usize, cols: usize) -> Self {
        assert_eq!(rows.checked_mul(cols), Some(len));
        Self { first, rows, cols, stride: cols }
    }

    #[inline]
    fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(
            rows.start <= rows.end
                && rows.end <= self.rows
                && cols.start <= cols.end
                && cols.end <= self.cols
        );
        let first = self.first.wrapping_add(rows.start * self.stride + cols.start);
        Self { first, rows: rows.len(), cols: cols.len(), stride: self.stride }
    }

    #[inline]
    fn row(self, row: usize) -> *mut [f32] {
        assert!(row < self.rows);
        std::ptr::slice_from_raw_parts_mut(self.first.wrapping_add(row * self.stride), self.cols)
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

    /// The first element and the row stride.
    #[inline]
    pub(super) fn raw(self) -> (*const f32, usize) {
        (self.0.first, self.0.stride)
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
    pub(super) fn raw(&mut self) -> (*mut f32, usize) {
        (self.0.first, self.0.stride)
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

    /// `cols` of one row.
    ///
    /// # Safety
    /// As for [`Self::read`].
    #[inline(always)]
    pub unsafe fn piece(self, row: usize, cols: &Range<usize>) -> &'a [f32] {
        // SAFETY: the piece lies in the matrix, and nothing writes to it.
        unsafe { &*self.0.block(row..row + 1, cols.clone()).row(0) }
    }

    /// `cols` of one row.
    ///
    /// # Safety
    /// As for [`Self::write`].
    #[inline(always)]
    pub unsafe fn piece_mut(self, row: usize, cols: &Range<usize>) -> &'a mut [f32] {
        // SAFETY: the piece lies in the matrix, and the caller has it to itself.
        unsafe { &mut *self.0.block(row..row + 1, cols.clone()).row(0) }
    }

    /// `cols` of the first `count` blocks of `block` columns in one row. The other slices are empty.
    ///
    /// # Safety
    /// As for [`Self::write`], and `cols` must lie within a block.
    #[inline(always)]
    pub unsafe fn pieces<const N: usize>(
        self,
        row: usize,
        count: usize,
        block: usize,
        cols: &Range<usize>,
    ) -> [&'a mut [f32]; N] {
        let mut pieces: [&mut [f32]; N] = [(); N].map(|()| Default::default());
        for (index, piece) in pieces.iter_mut().enumerate().take(count) {
            let cols = index * block + cols.start..index * block + cols.end;
            // SAFETY: the blocks do not overlap, and the caller has these columns of each to itself.
            *piece = unsafe { self.piece_mut(row, &cols) };
        }
        pieces
    }
}
