//! The backward pass of one direction: the time loop, and then the large products over its slots.

use super::direction::{Direction, Handover};
use super::forward::Saved;
use crate::Result;
use crate::cell::{BIAS_IH, Kind, Operand, Phase, Size, WEIGHT_IH};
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
            kernels::backward(phase, &step, &arguments)?;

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

/// What a pass adds to one parameter's gradient, from its row or element `first`. It is
/// `transpose(d) * x` for a weight, and the sum of `d`'s rows for a vector.
pub struct Term {
    pub parameter: usize,
    pub first: usize,
    pub d: Matrix,
    pub x: Option<Matrix>,
}

/// Every term of the parameters' gradients.
pub fn terms(direction: &Direction, saved: &Saved, input: &Matrix) -> Vec<Term> {
    let (shape, mut terms) = (direction.shape, Vec::new());
    let slots_from = |slot, len| direction.slots_from(&saved.slots, slot, len);
    let mut add_product = |weight, bias: Option<usize>, first, d: Matrix, x: &Matrix| {
        terms.push(Term { parameter: weight, first, d: d.clone(), x: Some(x.clone()) });
        if let Some(bias) = bias.filter(|&bias| direction.parameters.get(bias).is_some()) {
            terms.push(Term { parameter: bias, first, d, x: None });
        }
    };
    add_product(WEIGHT_IH, Some(BIAS_IH), 0, slots_from(0, shape.size(Size::AllGates)), input);
    for phase in shape.cell.phases {
        let x = match phase.operand {
            Operand::State => saved.dropped.clone().or(saved.hidden.clone()).expect(NOT_SAVED),
            Operand::Slot(slot) => slots_from(slot, direction.parameters[phase.weight].cols),
        };
        for run in phase.runs() {
            let rows = direction.weight_rows(phase, &run.gates);
            let d = slots_from(run.first_slot, rows.len());
            add_product(phase.weight, phase.bias, rows.start, d, &x);
        }
    }
    for (parameter, declared) in shape.cell.parameters.iter().enumerate() {
        if let Kind::Vector { gradient_slot, .. } = declared.kind {
            let d = slots_from(gradient_slot, shape.size(declared.shape[0]));
            terms.push(Term { parameter, first: 0, d, x: None });
        }
    }
    terms
}
