//! What the forward and the backward pass of a direction have in common.

use std::ops::Range;

use super::schedule::{Cut, Load, Task};
use super::steps::Steps;
use crate::Result;
use crate::cell::{MAX_PHASES, Phase};
use crate::cpu::matmul::{Format, Layout, Panels, Right, Weight};
use crate::cpu::memory::Mat;
use crate::cpu::threads::Threads;
use crate::layer_shape::{LayerShape, Masks, PerParameter};

/// One direction of one layer, on one batch.
#[derive(Clone)]
pub struct Direction<'a> {
    pub shape: LayerShape,
    pub steps: Steps<'a>,
    pub parameters: PerParameter<Weight<'a>>,
    pub masks: Masks<Mat<'a>>,
    pub threads: Threads,
    /// `None` chooses the cut from the sizes. The results are the same with any.
    pub cut: Option<Cut>,
}

/// The right side of each phase's product.
pub(super) struct PhasePanels<'a>([Option<&'a Panels>; MAX_PHASES]);

impl<'a> PhasePanels<'a> {
    pub fn of(&self, phase: usize) -> &'a Panels {
        self.0[phase].expect("every phase has a product")
    }

    /// Some columns of a phase's panels, which are crossed one way in one step and back in the next.
    pub fn block(&self, phase: usize, step: usize, cols: Range<usize>) -> Right<'a> {
        Right { backwards: step % 2 == 1, ..Right::new(self.of(phase), cols) }
    }
}

impl<'a> Direction<'a> {
    pub(super) fn phases(&self) -> &'static [Phase] {
        self.shape.cell.phases
    }

    /// The columns of a phase's result.
    pub(super) fn width(&self, phase: &Phase) -> usize {
        self.shape.size(phase.width)
    }

    /// The rows of its weight that some of a phase's gates take.
    pub(super) fn weight_rows(&self, phase: &Phase, gates: &Range<usize>) -> Range<usize> {
        gates.start * self.width(phase)..gates.end * self.width(phase)
    }

    /// `len` columns of the slots, from the start of `slot`.
    pub(super) fn slot_cols(&self, slot: usize, len: usize) -> Range<usize> {
        slot * self.shape.units..slot * self.shape.units + len
    }

    /// A bias or another vector, if the layer has it.
    pub(super) fn vector(&self, parameter: usize) -> Option<&'a [f32]> {
        Some(self.parameters.get(parameter)?.matrix.row(0))
    }

    pub(super) fn panels(&self, parameter: usize, layout: Layout) -> Result<&'a Panels> {
        self.parameters[parameter].panels(self.threads, layout)
    }

    /// A phase's bias, in the order of its product's sums. See [`Panels::of_gates`].
    pub(super) fn interleaved_bias(&self, phase: &Phase) -> Result<Option<&'a [f32]>> {
        let Some(bias) = phase.bias.and_then(|bias| self.parameters.get(bias)) else {
            return Ok(None);
        };
        // As a weight of depth 1, the bias is interleaved and cached by the same code.
        let matrix = Mat::new(bias.matrix.row(0), bias.matrix.cols(), 1);
        let column = Weight { matrix, format: Format::F32, ..*bias };
        Ok(Some(column.panels(Threads::ONE, self.gate_layout(phase))?.values()))
    }

    pub(super) fn gate_layout(&self, phase: &Phase) -> Layout {
        Layout::Gates { rows: self.weight_rows(phase, &phase.gates), gates: phase.gates.len() }
    }

    pub(super) fn phase_panels(
        &self,
        layout: impl Fn(&Phase) -> Layout,
    ) -> Result<PhasePanels<'a>> {
        let mut all = [None; MAX_PHASES];
        for (index, phase) in self.phases().iter().enumerate() {
            all[index] = Some(self.panels(phase.weight, layout(phase))?);
        }
        Ok(PhasePanels(all))
    }

    /// How to divide the steps in `range` among the threads.
    pub(super) fn cut_for(&self, range: Range<usize>, panels: &PhasePanels) -> Cut {
        let LayerShape { cell, units, outputs, .. } = self.shape;
        let load = Load {
            steps: range.len(),
            tokens: range.map(|step| self.steps.rows(step).len()).sum(),
            units,
            weights: cell.gates * units * outputs,
            weight_bytes: panels.of(0).bytes(),
        };
        self.cut.unwrap_or_else(|| Cut::choose(self.threads.count(), &load))
    }

    /// Runs `rounds` that do the work of the steps in `range`. See [`Cut::run`].
    pub(super) fn run(
        &self,
        range: Range<usize>,
        panels: &PhasePanels,
        rounds: usize,
        run: &(dyn Fn(usize, &Task) + Sync),
    ) {
        self.cut_for(range.clone(), panels).run(self.threads, self.steps, range, rounds, run);
    }
}
