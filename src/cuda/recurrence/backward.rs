//! The backward pass of one direction: the time loop, and then the large products over its slots.

use super::direction::{Direction, Handover};
use super::forward::Saved;
use crate::Result;
use crate::cell::{BIAS_IH, Operand, Phase, Size, WEIGHT_IH};
use crate::cuda::kernels::elementwise::multiply_add;
use crate::cuda::kernels::recurrence as kernels;
use crate::cuda::{Element, Matrix, Start, product};
use crate::primitives::Transposed;

const NOT_SAVED: &str = "a backward pass follows a forward pass that saved";

pub struct Backward {
    /// `[N, P]` and `[N, H]`. `None` stands for zeros.
    pub d_output: Option<Matrix>,
    pub d_cells: Option<Matrix>,
    pub d_state: Handover,
}

/// Replaces the saved slots by their gradients.
pub fn backward(direction: &Direction, saved: &Saved, pass: &Backward) -> Result<()> {
    let (phases, hidden) = (direction.shape.cell.phases, saved.hidden.as_ref().expect(NOT_SAVED));
    let (batch, units) = (pass.d_state.to.hidden.rows, direction.shape.units);
    let scratch = Matrix::unfilled(hidden.gpu(), batch, units, Element::F32)?;

    for (number, tokens) in direction.steps().into_iter().rev().enumerate() {
        let own_rows = |all: &Option<Matrix>| all.as_ref().map(|all| all.row_block(tokens.clone()));
        let d_state = pass.d_state.of_step(number == 0, tokens.len());
        let step = direction.step(&tokens, &saved.slots, hidden.row_block(tokens.clone()));
        let mut d_result = d_state.from.hidden.clone();
        for (index, phase) in phases.iter().enumerate().rev() {
            let arguments = kernels::Backward {
                d_result,
                d_output: own_rows(&pass.d_output),
                d_new_cell: d_state.from.cell.clone(),
                d_cells_output: own_rows(&pass.d_cells),
                d_hidden: d_state.to.hidden.clone(),
                d_cell: d_state.to.cell.clone(),
                first_gradient_slot: phase.gradient_slots[0],
                is_last: index + 1 == phases.len(),
            };
            kernels::backward(phase.equations, &step, &arguments)?;

            let d_hidden = &d_state.to.hidden;
            let d_operand =
                scratch.block(0..tokens.len(), 0..direction.parameters[phase.weight].cols);
            match (phase.operand, &step.masks.state) {
                (Operand::State, None) => {
                    through_product(direction, phase, &step.slots, d_hidden, Start::Output)?;
                }
                (Operand::State, Some(mask)) => {
                    through_product(direction, phase, &step.slots, &d_operand, Start::Zero)?;
                    multiply_add(d_hidden, Some(d_hidden), &d_operand, Some(mask))?;
                }
                (Operand::Slot(_), _) => {
                    through_product(direction, phase, &step.slots, &d_operand, Start::Zero)?;
                }
            }
            d_result = d_operand;
        }
    }
    Ok(())
}

/// `d_operand = start +` what flows back through a phase's product, from the gradients in `slots`.
fn through_product(
    direction: &Direction,
    phase: &Phase,
    slots: &Matrix,
    d_operand: &Matrix,
    mut start: Start,
) -> Result<()> {
    for run in phase.runs() {
        let weight =
            direction.parameters[phase.weight].row_block(direction.weight_rows(phase, &run.gates));
        let d_sums = direction.slots_from(slots, run.first_slot, weight.rows);
        product(d_operand, start, &d_sums, &weight, Transposed::Neither, direction.precision)?;
        start = Start::Output;
    }
    Ok(())
}

/// `d_input = start +` this direction's term of the input's gradient.
pub fn add_input_gradient(
    direction: &Direction,
    saved: &Saved,
    d_input: &Matrix,
    start: Start,
) -> Result<()> {
    let weight = &direction.parameters[WEIGHT_IH];
    let d_projection = saved.slots.col_block(0..weight.rows);
    product(d_input, start, &d_projection, weight, Transposed::Neither, direction.precision)
}

/// `transpose(d) * x` for the gradient of a weight's rows from `first_row`, and the sum of `d`'s rows
/// for the same elements of the bias's.
pub struct Term {
    pub weight: usize,
    pub bias: Option<usize>,
    pub first_row: usize,
    pub d: Matrix,
    pub x: Matrix,
}

/// Every term of the parameters' gradients.
pub fn terms(direction: &Direction, saved: &Saved, input: &Matrix) -> Vec<Term> {
    let slots_from = |slot, len| direction.slots_from(&saved.slots, slot, len);
    let d = slots_from(0, direction.shape.size(Size::AllGates));
    let mut terms =
        vec![Term { weight: WEIGHT_IH, bias: Some(BIAS_IH), first_row: 0, d, x: input.clone() }];
    for phase in direction.shape.cell.phases {
        let x = match phase.operand {
            Operand::State => saved.dropped.clone().or(saved.hidden.clone()).expect(NOT_SAVED),
            Operand::Slot(slot) => slots_from(slot, direction.parameters[phase.weight].cols),
        };
        for run in phase.runs() {
            let rows = direction.weight_rows(phase, &run.gates);
            let (weight, bias, d) =
                (phase.weight, phase.bias, slots_from(run.first_slot, rows.len()));
            terms.push(Term { weight, bias, first_row: rows.start, d, x: x.clone() });
        }
    }
    terms
}
