//! One phase of one step of a recurrent layer, after its product. `phase.cuh` explains the fields.

use crate::Result;
use crate::cell::{Equations, MAX_PARAMETERS, Phase, Reach};
use crate::cuda::launch::{Argument, Packed, Work};
use crate::cuda::{Array, Matrix};
use crate::layer_shape::{Masks, PerParameter};

pub struct Step {
    pub slots: Matrix,
    pub units: usize,
    pub hidden: Matrix,
    pub masks: Masks<Matrix>,
    pub vectors: PerParameter<Array>,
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
        for number in 0..MAX_PARAMETERS {
            self.vectors.get(number).pack(out);
        }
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
            // Those that read whole rows are numbered apart.
            Self::LayerNormLstm => 0,
            Self::LayerNormGru => 1,
        };
        number.pack(out);
    }
}

pub fn forward(phase: &Phase, step: &Step, pass: &Forward) -> Result<()> {
    let (kernel, work) = match phase.reach {
        Reach::Unit => ("forward_phase", Work::Threads(pass.result.len())),
        Reach::Row => ("forward_phase_by_row", Work::Blocks(pass.result.rows)),
    };
    step.slots.gpu().launch(kernel, work, &[step, pass, &phase.equations])
}

pub fn backward(phase: &Phase, step: &Step, pass: &Backward) -> Result<()> {
    let (kernel, work) = match phase.reach {
        Reach::Unit => ("backward_phase", Work::Threads(pass.d_result.len())),
        Reach::Row => ("backward_phase_by_row", Work::Blocks(pass.d_result.rows)),
    };
    step.slots.gpu().launch(kernel, work, &[step, pass, &phase.equations])
}
