//! Tables of row numbers, which describe all ragged movement.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};

use crate::Result;

/// In a list of row numbers: no row.
pub const NO_ROW: usize = usize::MAX;

/// A list of row numbers that never changes. Clones are cheap.
#[derive(Clone)]
pub struct Indices(Arc<Table>);

struct Table {
    numbers: Vec<usize>,
    derived: OnceLock<Box<dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe>>,
}

impl Indices {
    /// A backend's own form of the list, such as its copy on a GPU. It is made once.
    pub fn derived<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<&T>
    where
        T: Any + Send + Sync + UnwindSafe + RefUnwindSafe,
    {
        let derived: &dyn Any = match self.0.derived.get() {
            Some(derived) => &**derived,
            None => {
                let made = Box::new(make()?);
                &**self.0.derived.get_or_init(|| made)
            }
        };
        Ok(derived.downcast_ref().expect("only one backend derives a form"))
    }
}

impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.numbers == other.0.numbers
    }
}

impl Eq for Indices {}

impl From<Vec<usize>> for Indices {
    fn from(numbers: Vec<usize>) -> Self {
        Self(Arc::new(Table { numbers, derived: OnceLock::new() }))
    }
}

impl FromIterator<usize> for Indices {
    fn from_iter<I: IntoIterator<Item = usize>>(numbers: I) -> Self {
        Vec::from_iter(numbers).into()
    }
}

impl Deref for Indices {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0.numbers
    }
}

impl fmt::Debug for Indices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.numbers.fmt(f)
    }
}

/// Row numbers, divided into segments. A *place* is a position in `rows`.
#[derive(Clone, Copy)]
pub struct Segments<'a> {
    /// The first place of each segment, and then the count of places.
    pub bounds: &'a Indices,
    pub rows: &'a Indices,
}

impl<'a> Segments<'a> {
    pub fn count(self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    pub fn places(self, segment: usize) -> Range<usize> {
        self.bounds[segment]..self.bounds[segment + 1]
    }

    /// The rows of one segment.
    #[inline]
    pub fn members(self, segment: usize) -> &'a [usize] {
        &self.rows[self.places(segment)]
    }

    /// The segment of each place.
    pub fn owners(self) -> Vec<usize> {
        let mut owners = Vec::with_capacity(self.rows.len());
        for segment in 0..self.count() {
            owners.resize(self.places(segment).end, segment);
        }
        owners
    }

    /// The place of each of `count` rows, or [`NO_ROW`]. No row may be in two segments.
    pub fn places_of_rows(self, count: usize) -> Vec<usize> {
        let mut places = vec![NO_ROW; count];
        for (place, &row) in self.rows.iter().enumerate() {
            places[row] = place;
        }
        places
    }
}
