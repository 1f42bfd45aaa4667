//! The parameters of one direction of one layer, and their gradients.

use super::Cell;
use crate::kernels::parallel::even_parts;
use crate::kernels::recurrence::{Forward, Masks, Saved, Walk};
use crate::kernels::{Mat, MatMut, Sheet, outer_rows};
use crate::param::Outer;
use crate::{Gradients, Param, Result};

#[derive(Clone, Debug)]
pub(crate) struct Direction {
    pub weight_ih: Param,
    pub weight_hh: Param,
    pub bias_ih: Option<Param>,
    pub bias_hh: Option<Param>,
    pub weight_hr: Option<Param>,
}

crate::impl_module!(Direction { weight_ih, weight_hh, bias_ih, bias_hh, weight_hr });

/// What the time loops leave for the weights' gradients.
pub(super) struct Traces<'a> {
    pub saved: &'a Saved,
    pub d_projected: Option<Mat<'a>>,
    pub input: Mat<'a>,
    /// The output and the initial state.
    pub states: [Mat<'a>; 2],
    pub state_mask: Option<Mat<'a>>,
}

impl Direction {
    pub fn share(&self) -> Self {
        Self {
            weight_ih: self.weight_ih.share(),
            weight_hh: self.weight_hh.share(),
            bias_ih: self.bias_ih.as_ref().map(Param::share),
            bias_hh: self.bias_hh.as_ref().map(Param::share),
            weight_hr: self.weight_hr.as_ref().map(Param::share),
        }
    }

    /// The operands of a plain forward pass.
    pub(super) fn operands<'a>(
        &'a self,
        cell: Cell,
        input: Mat<'a>,
        output: MatMut<'a>,
        [hidden, memory]: [MatMut<'a>; 2],
    ) -> Result<Forward<'a>> {
        let values =
            |bias: &'a Option<Param>| bias.as_ref().map(|bias| bias.value().values()).transpose();
        let (weight_hh, candidate) = self.weight_hh.gate_panels(cell)?;
        let projection = self.weight_hr.as_ref().map(Param::transposed_panels).transpose()?;
        Ok(Forward {
            weight_ih: self.weight_ih.transposed_panels()?,
            weight_hh,
            second_weight: projection.or(candidate.as_ref()),
            bias_ih: values(&self.bias_ih)?,
            bias_hh: values(&self.bias_hh)?,
            masks: Masks::default(),
            input,
            output,
            memories: None,
            hidden,
            memory,
            from_zero: false,
        })
    }

    pub(super) fn add_gradients(
        &self,
        walk: Walk,
        traces: Traces,
        gradients: &mut Gradients,
    ) -> Result<()> {
        let Walk { cell, units, width, .. } = walk;
        let Traces { saved, d_projected, input, states, state_mask } = traces;
        let recurrent = |gate| Outer {
            weight: &self.weight_hh,
            bias: self.bias_hh.as_ref(),
            first_row: gate * units,
        };
        let (tokens, most) = (input.rows(), outer_rows(self.weight_hh.device().format()));
        // A block stays in cache for all its products. Even with no tokens there is one, which gives
        // the parameters gradients of zero.
        for rows in even_parts(tokens, most).chain((tokens == 0).then_some(0..0)) {
            let d_sums = |first: usize, count: usize| {
                saved.slots.view().block(rows.clone(), first * units..(first + count) * units)
            };
            let inner = || saved.inner.view().row_block(rows.clone());
            let to = Outer { weight: &self.weight_ih, bias: self.bias_ih.as_ref(), first_row: 0 };
            gradients.add_outer(to, d_sums(0, cell.gates()), input.row_block(rows.clone()))?;

            let mut previous = Sheet::stale(rows.len(), width);
            walk.recurrent_inputs(previous.view_mut(), rows.start, states, state_mask);
            for (gates, slot) in cell.joint_runs() {
                let d = d_sums(slot, gates.len());
                gradients.add_outer(recurrent(gates.start), d, previous.view())?;
            }
            for gate in cell.joint_gates()..cell.gates() {
                gradients.add_outer(recurrent(gate), d_sums(gate, 1), inner())?;
            }
            if let Some((weight, d)) = self.weight_hr.as_ref().zip(d_projected) {
                let to = Outer { weight, bias: None, first_row: 0 };
                gradients.add_outer(to, d.row_block(rows.clone()), inner())?;
            }
        }
        Ok(())
    }
}
