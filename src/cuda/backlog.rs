//! Small matrices that are kept, to be used as one.

use super::array::Element;
use super::kernels::copy::{Piece, copy};
use super::matrix::Matrix;
use crate::Result;

/// Matrices of one width. Nothing is copied until they are joined, so they must not change meanwhile.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    parts: Vec<Matrix>,
    pub rows: usize,
}

impl Backlog {
    pub fn push(&mut self, part: &Matrix) {
        self.rows += part.rows;
        self.parts.push(part.clone());
    }

    /// All their rows, one part after another. `None` if there are no parts.
    pub fn joined(&self, element: Element) -> Result<Option<Matrix>> {
        let first = match self.parts.as_slice() {
            [] => return Ok(None),
            [only] => return Ok(Some(only.clone())),
            [first, ..] => first,
        };
        let all = Matrix::unfilled(first.gpu(), self.rows, first.cols, element)?;
        let (mut pieces, mut row) = (Vec::new(), 0);
        for part in &self.parts {
            pieces.push(Piece::new(all.row_block(row..row + part.rows), part.clone()));
            row += part.rows;
        }
        copy(&pieces)?;
        Ok(Some(all))
    }
}
