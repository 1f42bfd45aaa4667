//! The total so far, and what is still to be added to it.

use std::ops::Range;

use ndarray::{Dimension, IxDyn};

use crate::cpu::threads::Threads;
use crate::cuda::Backlog;
use crate::device::Location;
use crate::ops::{Gradient, Weight, filled};
use crate::{Device, Result, Tensor};

/// Fewer rows than this do not repay a pass over the weight's gradient.
const FEW_ROWS: usize = 192;
/// Rows that are collected before their product is done.
pub(super) const BACKLOG_ROWS: usize = 1024;

#[derive(Clone, Debug)]
pub struct GradientSum {
    /// All that has been added, except the backlogs.
    pub total: Option<Gradient>,
    pub(super) shape: IxDyn,
    /// The parameter's.
    pub(super) device: Device,
    pub(super) mode: Mode,
    pub(super) cpu_backlogs: Vec<CpuBacklog>,
    pub(super) gpu_backlogs: Vec<GpuBacklog>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Ignore,
    AddAtOnce,
    DeferSmallProducts,
}

/// The operands of small products that go to the same rows of a gradient.
#[derive(Clone, Debug)]
pub(super) struct CpuBacklog {
    pub gradient_rows: Range<usize>,
    /// Each of the first `filled` rows has a row of `d`, and then a row of `x`.
    pub operands: Tensor,
    pub filled: usize,
}

/// The same on a GPU, where a bias's small sums are deferred too. Those have no `x`.
#[derive(Clone, Debug, Default)]
pub(super) struct GpuBacklog {
    pub gradient_rows: Range<usize>,
    pub d: Backlog,
    pub x: Backlog,
}

impl GradientSum {
    pub fn new(weight: &Weight) -> Self {
        Self {
            total: None,
            shape: IxDyn(weight.value().shape()),
            device: weight.device().clone(),
            mode: Mode::AddAtOnce,
            cpu_backlogs: Vec::new(),
            gpu_backlogs: Vec::new(),
        }
    }

    /// A sum for a frozen parameter, which stays empty.
    pub fn ignoring(weight: &Weight) -> Self {
        Self { mode: Mode::Ignore, ..Self::new(weight) }
    }

    /// A sum that defers small products, and is complete only after [`Self::add_deferred`].
    pub fn deferring(weight: &Weight) -> Self {
        Self { mode: Mode::DeferSmallProducts, ..Self::new(weight) }
    }

    /// A new sum for the same parameter, which defers nothing.
    pub(in crate::ops) fn empty_like(&self) -> Self {
        Self {
            total: None,
            shape: self.shape.clone(),
            device: self.device.clone(),
            mode: if self.mode == Mode::Ignore { Mode::Ignore } else { Mode::AddAtOnce },
            cpu_backlogs: Vec::new(),
            gpu_backlogs: Vec::new(),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !(self.cpu_backlogs.is_empty() && self.gpu_backlogs.is_empty())
    }

    /// Does the products that were deferred.
    pub fn add_deferred(&mut self) -> Result<()> {
        for backlog in std::mem::take(&mut self.cpu_backlogs) {
            self.add_cpu_backlog(Threads::all(), &backlog)?;
        }
        for backlog in std::mem::take(&mut self.gpu_backlogs) {
            self.add_gpu_backlog(&backlog)?;
        }
        Ok(())
    }

    pub(in crate::ops) fn shape(&self) -> &[usize] {
        self.shape.slice()
    }

    pub(in crate::ops) fn location(&self) -> Location {
        self.device.location()
    }

    pub(in crate::ops) fn add(&mut self, term: Tensor) -> Result<()> {
        if self.mode != Mode::Ignore {
            self.total = Some(Gradient::Dense(term).added_to(self.total.take())?);
        }
        Ok(())
    }

    /// Whether a product over this many rows is put off.
    pub(super) fn defers(&self, rows: usize) -> bool {
        self.mode == Mode::DeferSmallProducts && rows < FEW_ROWS
    }

    /// A first product that covers the whole gradient need not start from zeros. For such a one, this
    /// makes an unfilled total and says so.
    pub(super) fn starts_unfilled(
        &mut self,
        location: Location,
        rows: &Range<usize>,
    ) -> Result<bool> {
        let covers_all = self.total.is_none() && rows.len() == self.shape[0];
        if covers_all {
            self.total = Some(Gradient::Dense(Tensor::unfilled(location, self.shape.slice())?));
        }
        Ok(covers_all)
    }

    /// The total, made dense. It starts as zeros.
    pub(super) fn dense(&mut self, location: Location) -> Result<&mut Tensor> {
        let shape = self.shape.slice();
        match &self.total {
            Some(Gradient::Dense(_)) => {}
            Some(Gradient::Rows(rows)) => self.total = Some(Gradient::Dense(rows.to_dense(shape)?)),
            None => self.total = Some(Gradient::Dense(filled(location, shape, 0.0)?)),
        }
        match &mut self.total {
            Some(Gradient::Dense(total)) => Ok(total),
            _ => unreachable!("it was made dense above"),
        }
    }
}
