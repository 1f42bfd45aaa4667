//! The parameters of one direction of one layer, and their gradients.

use super::Cell;
use crate::kernels::parallel::even_parts;
use crate::kernels::recurrence::{Forward, Masks, Saved, Walk};
use crate::kernels::{Mat, MatMut, Sheet};
use crate::param::Outer;
use crate::{Gradients, Param, Result};

/// Tokens whose previous states are gathered at a time, which bounds the workspace.
const GATHERED_ROWS: usize = 1024;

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
        })
    }

    pub(super) fn add_gradients(
        &self,
        walk: Walk,
        traces: Traces,
        gradients: &mut Gradients,
    ) -> Result<()> {
        let cell = walk.cell;
        let units = walk.units;
        let tokens = traces.input.rows();
        let (slots, inner) = (traces.saved.slots.view(), traces.saved.inner.view());
        let d_sums =
            |first: usize, count: usize| slots.col_block(first * units..(first + count) * units);
        let recurrent = |gate| Outer {
            weight: &self.weight_hh,
            bias: self.bias_hh.as_ref(),
            first_row: gate * units,
        };
        let to = Outer { weight: &self.weight_ih, bias: self.bias_ih.as_ref(), first_row: 0 };
        gradients.add_outer(to, d_sums(0, cell.gates()), traces.input)?;
        for rows in even_parts(tokens, GATHERED_ROWS).chain((tokens == 0).then_some(0..0)) {
            let mut previous = Sheet::stale(rows.len(), walk.width);
            walk.recurrent_inputs(
                previous.view_mut(),
                rows.start,
                traces.states,
                traces.state_mask,
            );
            for (gates, slot) in cell.joint_runs() {
                let d = d_sums(slot, gates.len()).row_block(rows.clone());
                gradients.add_outer(recurrent(gates.start), d, previous.view())?;
            }
        }
        for gate in cell.joint_gates()..cell.gates() {
            gradients.add_outer(recurrent(gate), d_sums(gate, 1), inner)?;
        }
        match self.weight_hr.as_ref().zip(traces.d_projected) {
            Some((weight, d)) => {
                gradients.add_outer(Outer { weight, bias: None, first_row: 0 }, d, inner)
            }
            None => Ok(()),
        }
    }
}
