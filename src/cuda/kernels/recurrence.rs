//! One phase of one step of a recurrent layer, after its product. `phase.cuh` explains the fields.

use crate::Result;
use crate::cell::Equations;
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Matrix};
use crate::layer_shape::Masks;

pub struct Step {
    pub slots: Matrix,
    pub units: usize,
    pub hidden: Matrix,
    pub masks: Masks<Matrix>,
}

pub struct Forward {
    pub sums: Matrix,
    pub bias: Option<Array>,
    pub input_bias: Option<Array>,
    pub cell: Matrix,
    pub new_cell: Matrix,
    pub cells_output: Option<Matrix>,
    pub result: Matrix,
    pub new_hidden: Option<Matrix>,
    pub saved_hidden: Option<Matrix>,
    pub saves: bool,
}

pub struct Backward {
    pub d_result: Matrix,
    pub d_output: Option<Matrix>,
    pub d_new_cell: Matrix,
    pub d_cells_output: Option<Matrix>,
    pub d_hidden: Matrix,
    pub d_cell: Matrix,
    pub first_gradient_slot: usize,
    pub is_last: bool,
}

impl Argument for Step {
    fn pack(&self, out: &mut Packed) {
        let Masks { state, zoneout } = &self.masks;
        out.fields(&[&self.slots, &self.units, &self.hidden, &state.as_ref()]);
        out.fields(&[&zoneout.hidden.as_ref(), &zoneout.cell.as_ref()]);
    }
}

impl Argument for Forward {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.sums, &self.bias.as_ref(), &self.input_bias.as_ref()]);
        out.fields(&[&self.cell, &self.new_cell, &self.cells_output.as_ref(), &self.result]);
        out.fields(&[&self.new_hidden.as_ref(), &self.saved_hidden.as_ref()]);
        usize::from(self.saves).pack(out);
    }
}

impl Argument for Backward {
    fn pack(&self, out: &mut Packed) {
        out.fields(&[&self.d_result, &self.d_output.as_ref()]);
        out.fields(&[
            &self.d_new_cell,
            &self.d_cells_output.as_ref(),
            &self.d_hidden,
            &self.d_cell,
        ]);
        out.fields(&[&self.first_gradient_slot, &usize::from(self.is_last)]);
    }
}

/// Its number in `recurrence.cu`.
impl Argument for Equations {
    fn pack(&self, out: &mut Packed) {
        let number: u32 = match self {
            Self::Lstm => 0,
            Self::Gru => 1,
            Self::ResetState => 2,
            Self::ResetFirstCandidate => 3,
            Self::Tanh => 4,
            Self::Relu => 5,
            Self::Identity => 6,
            #[cfg(test)]
            Self::NormalizedTanh => unreachable!("only the CPU's tests have this cell"),
        };
        number.pack(out);
    }
}

pub fn forward(equations: Equations, step: &Step, pass: &Forward) -> Result<()> {
    let work = Work::Threads(pass.result.len());
    step.slots.gpu().launch("forward_phase", work, &[step, pass, &equations])
}

pub fn backward(equations: Equations, step: &Step, pass: &Backward) -> Result<()> {
    let work = Work::Threads(pass.d_result.len());
    step.slots.gpu().launch("backward_phase", work, &[step, pass, &equations])
}
