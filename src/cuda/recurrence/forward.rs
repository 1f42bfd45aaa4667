//! The forward pass of one direction.

use super::direction::{Direction, Handover};
use crate::Result;
use crate::cell::{BIAS_IH, Operand, Size, WEIGHT_IH};
use crate::cuda::kernels::elementwise::multiply_add;
use crate::cuda::kernels::recurrence as kernels;
use crate::cuda::{Element, Matrix, Start, product};
use crate::primitives::Transposed;

pub struct Forward {
    /// `[N, I]`.
    pub input: Matrix,
    /// `[N, P]`.
    pub output: Matrix,
    /// `[N, H]`, if the cell states are kept.
    pub cells: Option<Matrix>,
    pub state: Handover,
}

/// What a pass leaves for each token.
pub struct Saved {
    pub(super) slots: Matrix,
    /// The hidden state from before its step, if the pass was told to save.
    pub(super) hidden: Option<Matrix>,
    /// The same after state dropout, if there is any.
    pub(super) dropped: Option<Matrix>,
}

pub fn forward(direction: &Direction, pass: &Forward, saves: bool) -> Result<Saved> {
    let (shape, precision) = (direction.shape, direction.precision);
    let new = |rows, cols| Matrix::unfilled(pass.input.gpu(), rows, cols, Element::F32);
    let for_each_token = |is_needed: bool| is_needed.then(|| new(pass.input.rows, shape.outputs));
    let slot_count = if saves { shape.cell.slots } else { shape.cell.inference_slots() };
    let saved = Saved {
        slots: new(pass.input.rows, slot_count * shape.units)?,
        hidden: for_each_token(saves).transpose()?,
        dropped: for_each_token(direction.masks.state.is_some()).transpose()?,
    };
    let all_gates = shape.size(Size::AllGates);
    let all_sums = new(pass.state.to.hidden.rows, all_gates)?;
    let (projection, weight) =
        (saved.slots.col_block(0..all_gates), &direction.parameters[WEIGHT_IH]);
    product(&projection, Start::Zero, &pass.input, weight, Transposed::Right, precision)?;

    for (number, tokens) in direction.steps().into_iter().enumerate() {
        let own_rows = |all: &Option<Matrix>| all.as_ref().map(|all| all.row_block(tokens.clone()));
        let state = pass.state.of_step(number == 0, tokens.len());
        let step = direction.step(&tokens, &saved.slots, state.from.hidden.clone());
        let mut operand = match own_rows(&saved.dropped) {
            Some(dropped) => {
                multiply_add(&dropped, None, &step.hidden, step.masks.state.as_ref())?;
                dropped
            }
            None => step.hidden.clone(),
        };
        for (index, phase) in shape.cell.phases.iter().enumerate() {
            let rows = direction.weight_rows(phase, &phase.gates);
            let sums = all_sums.block(0..tokens.len(), 0..rows.len());
            let weight = direction.parameters[phase.weight].row_block(rows.clone());
            product(&sums, Start::Zero, &operand, &weight, Transposed::Right, precision)?;

            let (result, is_last) = match shape.cell.phases.get(index + 1).map(|next| next.operand)
            {
                Some(Operand::Slot(slot)) => {
                    (direction.slots_from(&step.slots, slot, shape.size(phase.width)), false)
                }
                _ => (pass.output.row_block(tokens.clone()), true),
            };
            let arguments = kernels::Forward {
                sums,
                bias: phase.bias.and_then(|bias| direction.bias(bias)).map(|all| all.slice(rows)),
                input_bias: direction.bias(BIAS_IH),
                cell: state.from.cell.clone(),
                new_cell: state.to.cell.clone(),
                cells_output: own_rows(&pass.cells),
                result,
                new_hidden: is_last.then(|| state.to.hidden.clone()),
                saved_hidden: own_rows(&saved.hidden),
                saves,
            };
            kernels::forward(phase, &step, &arguments)?;
            operand = arguments.result;
        }
    }
    Ok(saved)
}
