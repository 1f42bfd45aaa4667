//! A weight's panels, laid out once and kept until the weight changes.

use std::ops::Range;
use std::sync::OnceLock;

use super::int8::MOST_DEPTH;
use super::{Format, Panels};
use crate::cpu::memory::Mat;
use crate::cpu::threads::Threads;
use crate::error::ensure;
use crate::{Error, Result};

/// Which panels are made of a matrix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The matrix as it is.
    Plain,
    /// Its transpose.
    Transposed,
    /// The transpose of `rows`, which are `gates` blocks of equal height. See [`Panels::of_gates`].
    Gates { rows: Range<usize>, gates: usize },
}

/// The panels of one value, each under all that shapes it.
///
/// It is a list that only grows, so readers take no lock.
#[derive(Default)]
pub struct PanelCache(OnceLock<Box<Entry>>);

struct Entry {
    layout: Layout,
    format: Format,
    panels: Panels,
    rest: PanelCache,
}

impl PanelCache {
    pub fn has_int8(&self) -> bool {
        self.0.get().is_some_and(|entry| entry.format == Format::Int8 || entry.rest.has_int8())
    }
}

/// A parameter as the kernels see it. A vector has one row.
#[derive(Clone, Copy)]
pub struct Weight<'a> {
    pub matrix: Mat<'a>,
    pub format: Format,
    /// Whether the values have been freed. `matrix` is then empty, and only `cache` has the weight.
    pub has_only_panels: bool,
    /// It must never have been used with other values.
    pub cache: &'a PanelCache,
}

impl<'a> Weight<'a> {
    /// The weight as the right side of a product.
    pub fn panels(self, threads: Threads, layout: Layout) -> Result<&'a Panels> {
        let mut cache = self.cache;
        let mut made = None;
        loop {
            if let Some(entry) = cache.0.get() {
                if entry.layout == layout && entry.format == self.format {
                    return Ok(&entry.panels);
                }
                cache = &entry.rest;
                continue;
            }
            // The panels are made before the cell is touched, so that no other caller waits for
            // them. If another has filled the cell meanwhile, the search goes on from there.
            let entry = match made.take() {
                Some(entry) => entry,
                None => self.entry(threads, &layout)?,
            };
            made = cache.0.set(entry).err();
        }
    }

    fn entry(self, threads: Threads, layout: &Layout) -> Result<Box<Entry>> {
        let Self { matrix, format, .. } = self;
        if self.has_only_panels {
            return Err(Error::kept_only_in_int8());
        }
        if format == Format::Int8 {
            let (expected, depth) = (format_args!("at most {MOST_DEPTH} inputs"), matrix.cols());
            ensure(depth <= MOST_DEPTH, "a weight in int8", expected, depth)?;
        }
        let panels = match layout {
            Layout::Plain => Panels::of(threads, matrix, format),
            Layout::Transposed => Panels::of_transposed(threads, matrix, format),
            Layout::Gates { rows, gates } => {
                Panels::of_gates(threads, matrix.row_block(rows.clone()), *gates, format)
            }
        }?;
        Ok(Box::new(Entry { layout: layout.clone(), format, panels, rest: PanelCache::default() }))
    }
}
